import { messageOf, signIn } from '../lib/api.js'
import { fill, h } from '../lib/dom.js'
import { field } from '../lib/widgets.js'

export function brand() {
  return h('div', { class: 'brand' }, h('img', { src: 'icon.svg', alt: '' }), 'Cubicle')
}

/**
 * @param {string} notice
 * @param {() => void} done
 */
export function signInPage(notice, done) {
  const key = h('input', { type: 'password', required: true, autocomplete: 'off' })
  const problem = h('div', { role: 'alert' }, !!notice && h('div', { class: 'notice' }, notice))
  const form = h(
    'form',
    { class: 'card' },
    h('h1', {}, 'Sign in'),
    problem,
    field('API key', key),
    h('button', { class: 'primary' }, 'Sign in'),
    h(
      'p',
      {},
      "On the cluster's machine, ",
      h('code', {}, 'cubectl env'),
      ' prints one. It is kept in this tab until you close it.',
    ),
  )
  form.onsubmit = (event) => {
    event.preventDefault()
    signIn(key.value.trim()).then(done, (error) =>
      fill(problem, h('div', { class: 'notice bad' }, messageOf(error))),
    )
  }
  return h('main', { class: 'door' }, brand(), form)
}
