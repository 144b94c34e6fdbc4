import { call, path } from '../lib/api.js'
import { dialog } from '../lib/dialog.js'
import { h } from '../lib/dom.js'
import { field, select } from '../lib/widgets.js'
import { loadTemplates, templateName } from './templates.js'

export const lifetimes = [
  ['3600', '1 hour'],
  ['300', '5 minutes'],
  ['28800', '8 hours'],
  ['86400', '24 hours'],
]

/**
 * @param {string} text
 * @param {string} what
 */
function readPairs(text, what) {
  const lines = text.split('\n').filter((line) => line.trim())
  return Object.fromEntries(
    lines.map((line) => {
      const at = line.indexOf('=')
      if (at < 1) throw new Error(`${what}: "${line}" is not KEY=VALUE.`)
      return [line.slice(0, at).trim(), line.slice(at + 1)]
    }),
  )
}

/**
 * Asks for a new sandbox's options, makes it, and goes to its page.
 * @param {string[]} [origin] the id and name of the template or snapshot, if it is already chosen
 */
export async function createSandbox(origin) {
  const all = origin ? [] : await loadTemplates()
  const template = select(origin ? [origin] : all.map((row) => [row.templateID, templateName(row)]))
  template.value = all.find((row) => templateName(row) === 'base')?.templateID ?? template.value
  const lifetime = select(lifetimes)
  const [metadata, variables] = [0, 1].map(() =>
    h('textarea', { rows: 2, placeholder: 'KEY=VALUE, one a line', spellcheck: 'false' }),
  )
  const internet = h('input', { type: 'checkbox', checked: true })
  const pause = h('input', { type: 'checkbox' })
  await dialog({
    title: 'New sandbox',
    action: 'Create',
    content: [
      h('div', { class: 'pair' }, field('Template', template), field('Lives for', lifetime)),
      field('Metadata', metadata),
      field('Environment', variables),
      h('label', { class: 'check' }, internet, 'Allow internet access'),
      h('label', { class: 'check' }, pause, 'Pause it at the deadline, instead of killing it'),
    ],
    async submit() {
      const { sandboxID } = await call('POST', '/v2/sandboxes', {
        templateID: template.value,
        timeout: Number(lifetime.value),
        metadata: readPairs(metadata.value, 'Metadata'),
        envVars: readPairs(variables.value, 'Environment'),
        allow_internet_access: internet.checked,
        autoPause: pause.checked,
      })
      location.hash = path`#/sandboxes/${sandboxID}`
    },
  })
}
