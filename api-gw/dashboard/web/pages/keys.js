import { call, get, path } from '../lib/api.js'
import { confirm, dialog } from '../lib/dialog.js'
import { h } from '../lib/dom.js'
import { time } from '../lib/format.js'
import { liveTable } from '../lib/table.js'
import { badge, button, copyButton, field, heading, select } from '../lib/widgets.js'

const DAY_MS = 86400000

async function create() {
  const name = h('input', { required: true })
  const role = select([
    ['member', 'Member: creates and changes'],
    ['viewer', 'Viewer: only reads'],
    ['admin', 'Admin: also manages keys'],
  ])
  const days = select([
    ['90', 'In 90 days'],
    ['1', 'In a day'],
    ['365', 'In a year'],
    ['', 'Never'],
  ])
  let key = ''
  await dialog({
    title: 'New API key',
    content: [field('Name', name), field('Role', role), field('Expires', days)],
    action: 'Create',
    async submit() {
      const expiresAt = days.value ? new Date(Date.now() + Number(days.value) * DAY_MS) : undefined
      key = (await call('POST', '/api-keys', { name: name.value, role: role.value, expiresAt })).key
    },
  })
  if (!key) return
  const content = [
    h('p', {}, 'Copy it now: it is not shown again.'),
    h(
      'div',
      { class: 'row' },
      h('code', { class: 'grow' }, key),
      copyButton(() => key),
    ),
  ]
  await dialog({ title: 'Your new key', content })
}

/** @param {View} view */
export function keysPage({ signal }) {
  /** @param {ApiKey} row */
  async function revoke(row) {
    const submit = () => call('DELETE', path`/api-keys/${row.id}`)
    await confirm('Revoke', row.name, 'Whatever uses it is refused from now on.', submit)
    await rows.refresh()
  }

  /** @type {Column<ApiKey>[]} */
  const columns = [
    { title: 'Name', cell: (row) => h('strong', {}, row.name) },
    {
      title: 'Key',
      cell: ({ mask }) =>
        h(
          'span',
          { class: 'id' },
          `${mask.prefix}${mask.maskedValuePrefix}…${mask.maskedValueSuffix}`,
        ),
    },
    { title: 'Role', cell: (row) => badge(row.role) },
    { title: 'Created', cell: (row) => time(row.createdAt) },
    { title: 'Expires', cell: (row) => (row.expiresAt ? time(row.expiresAt) : 'Never') },
    {
      title: 'Actions',
      kind: 'actions',
      cell: (row) => button('Revoke', () => revoke(row), { class: 'small danger' }),
    },
  ]
  const rows = liveTable(signal, (signal) => get('/api-keys', signal), {
    noun: 'keys',
    columns,
    key: (row) => row.id,
    text: (row) => `${row.name} ${row.role}`,
    nothing: '',
  })
  const action = button('New key', () => create().then(rows.refresh), { class: 'primary' })
  return [
    heading('API keys', 'What SDKs, cubectl and this page sign in with.', action),
    rows.element,
  ]
}
