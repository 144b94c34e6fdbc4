import { messageOf } from './api.js'
import { fill, h } from './dom.js'

/**
 * A modal form. It stays open, with the cause, if `submit` fails. Resolves when it has closed: to
 * whether it was submitted.
 * @param {object} options
 * @param {string} options.title
 * @param {Child} options.content
 * @param {string} [options.action] the button that submits; without it there is only Close
 * @param {boolean} [options.danger]
 * @param {() => unknown} [options.submit]
 * @returns {Promise<boolean>}
 */
export function dialog({ title, content, action, danger, submit }) {
  const problem = h('div', { role: 'alert' })
  const accept = h('button', { class: danger ? 'danger solid' : 'primary' }, action)
  const onclick = () => element.close()
  const cancel = h('button', { type: 'button', onclick }, action ? 'Cancel' : 'Close')
  const form = h(
    'form',
    {},
    h('h2', { id: 'dialog-title' }, title),
    content,
    problem,
    h('div', { class: 'row end' }, cancel, !!action && accept),
  )
  const element = h('dialog', { 'aria-labelledby': 'dialog-title' }, form)
  form.onsubmit = async (event) => {
    event.preventDefault()
    if (!action || accept.ariaDisabled) return
    accept.ariaDisabled = 'true'
    fill(problem)
    try {
      await submit?.()
      element.close('done')
    } catch (error) {
      fill(problem, h('div', { class: 'notice bad' }, messageOf(error)))
    }
    accept.ariaDisabled = null
  }
  document.body.append(element)
  element.showModal()
  return new Promise((resolve) => {
    element.onclose = () => {
      element.remove()
      resolve(element.returnValue === 'done')
    }
  })
}

/**
 * Asks before something that cannot be undone.
 * @param {string} action
 * @param {string} subject
 * @param {string} consequence
 * @param {() => unknown} submit
 */
export function confirm(action, subject, consequence, submit) {
  const content = h('p', {}, consequence)
  return dialog({ title: `${action} ${subject}?`, content, action, danger: true, submit })
}
