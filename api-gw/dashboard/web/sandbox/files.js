import { messageOf, path, statusOf } from '../lib/api.js'
import { confirm, dialog } from '../lib/dialog.js'
import { fill, h } from '../lib/dom.js'
import { download, reach, rpc } from '../lib/envd.js'
import { bytes, time } from '../lib/format.js'
import { icon } from '../lib/icons.js'
import { live } from '../lib/live.js'
import { table } from '../lib/table.js'
import { button, field } from '../lib/widgets.js'

const SERVICE = 'filesystem.Filesystem/'
/** The browser holds a download whole before it saves it. */
const DOWNLOAD_MAX = 2 ** 30
const VIEW_MAX = 2 ** 20
const REFRESH_MS = 5000

/** @param {FileEntry} entry */
const isFolder = (entry) => entry.type === 'FILE_TYPE_DIRECTORY'

/**
 * @param {FileEntry} a
 * @param {FileEntry} b
 */
const inOrder = (a, b) => +isFolder(b) - +isFolder(a) || (a.name < b.name ? -1 : 1)

/**
 * A file's content, or undefined if it has more than `most` bytes, whatever its entry said. It has
 * no type, so that the browser never renders it in our origin.
 * @param {Tab} tab
 * @param {FileEntry} entry
 * @param {number} most
 */
async function read({ sandbox, signal }, entry, most) {
  if (Number(entry.size) > most) return undefined
  const reader = (await download(sandbox, entry.path, signal)).body?.getReader()
  const pieces = []
  for (let piece, total = 0; (piece = (await reader?.read())?.value); ) {
    if ((total += piece.length) > most) return reader?.cancel().then(() => undefined)
    pieces.push(piece)
  }
  return new Blob(pieces, { type: 'application/octet-stream' })
}

/**
 * @param {Tab} tab
 * @param {FileEntry} entry
 */
async function save(tab, entry) {
  const content = await read(tab, entry, DOWNLOAD_MAX)
  if (!content) throw new Error(`${entry.name} is over ${bytes(DOWNLOAD_MAX)}: use cubectl cp.`)
  const href = URL.createObjectURL(content)
  h('a', { href, download: entry.name }).click()
  setTimeout(() => URL.revokeObjectURL(href), 60000)
}

/**
 * @param {Tab} tab
 * @param {FileEntry} entry
 */
async function view(tab, entry) {
  const text = await (await read(tab, entry, VIEW_MAX))?.text()
  const content =
    text === undefined || text.includes('\0')
      ? h('p', {}, `It is not text, or is over ${bytes(VIEW_MAX)}.`)
      : h('pre', { class: 'code', tabindex: 0 }, text)
  await dialog({ title: entry.name, content, action: 'Download', submit: () => save(tab, entry) })
}

/** @param {Tab} tab */
export function filesTab(tab) {
  const { sandbox } = tab
  let folder = ''
  const place = h('input', { class: 'id grow', 'aria-label': 'Folder', spellcheck: 'false' })
  const problem = h('div', { role: 'alert' })
  const progress = h('small', { role: 'status' })
  const picker = h('input', { type: 'file', multiple: true, hidden: true })
  const within = (/** @type {string} */ name) => `${folder.replace(/\/$/, '')}/${name}`

  /** @param {string} wanted */
  function enter(wanted) {
    place.value = folder = wanted
    rows.reset()
    return refresh()
  }

  /** @param {File[]} files */
  async function upload(files) {
    const targets = files.map((file) => within(file.name))
    try {
      for (const [index, body] of files.entries()) {
        fill(progress, `Uploading ${index + 1} of ${files.length} (${bytes(body.size)})…`)
        const options = { type: 'application/octet-stream', body }
        await reach(sandbox, path`/files?path=${targets[index]}`, options)
        refresh()
      }
      fill(progress, `Uploaded ${files.length} ${files.length === 1 ? 'file' : 'files'}.`)
    } catch (error) {
      fill(progress, `The upload failed. ${messageOf(error)}`)
    }
  }

  async function makeFolder() {
    const name = h('input', { required: true })
    const submit = () => rpc(sandbox, `${SERVICE}MakeDir`, { path: within(name.value) })
    await dialog({ title: 'New folder', content: field('Name', name), action: 'Create', submit })
    await refresh()
  }

  /** @param {FileEntry} entry */
  async function remove(entry) {
    const what = isFolder(entry) ? 'The folder and all that it holds are' : 'The file is'
    const submit = () => rpc(sandbox, `${SERVICE}Remove`, { path: entry.path })
    await confirm('Delete', entry.name, `${what} removed from the sandbox.`, submit)
    await refresh()
  }

  /** @type {Column<FileEntry>[]} */
  const columns = [
    {
      title: 'Name',
      cell: (row) => [
        button(
          [icon(isFolder(row) ? 'folder' : 'file'), h('bdi', {}, row.name)],
          () => (isFolder(row) ? enter(row.path) : view(tab, row)),
          { class: 'link' },
        ),
        !!row.symlinkTarget && h('small', {}, ` → ${row.symlinkTarget}`),
      ],
    },
    {
      title: 'Size',
      kind: 'number',
      cell: (row) => !isFolder(row) && bytes(Number(row.size ?? 0)),
    },
    { title: 'Mode', cell: (row) => h('span', { class: 'id' }, row.permissions) },
    { title: 'Owner', cell: (row) => row.owner },
    { title: 'Modified', cell: (row) => !!row.modifiedTime && time(row.modifiedTime) },
    {
      title: 'Actions',
      kind: 'actions',
      cell: (row) => [
        !isFolder(row) && button('Download', () => save(tab, row), { class: 'small' }),
        button('Delete', () => remove(row), { class: 'small danger' }),
      ],
    },
  ]
  const rows = table({
    noun: 'files',
    columns,
    key: (row) => row.name,
    nothing: 'Drop files here to upload them.',
    tools: [
      progress,
      button('New folder', makeFolder),
      button('Upload', () => picker.click()),
      picker,
    ],
  })

  const refresh = live(
    tab.signal,
    async (signal) => {
      try {
        folder ||= (await rpc(sandbox, `${SERVICE}Stat`, { path: '' }, signal)).entry.path
        place.value ||= folder
        const { entries = [] } = await rpc(sandbox, `${SERVICE}ListDir`, { path: folder }, signal)
        rows.show(entries.sort(inOrder))
        fill(problem)
      } catch (error) {
        if (statusOf(error) !== 400 && statusOf(error) !== 404) throw error
        rows.show([])
        fill(problem, h('div', { class: 'notice bad' }, messageOf(error)))
      }
    },
    REFRESH_MS,
  )

  picker.onchange = () => {
    upload([...(picker.files ?? [])])
    picker.value = ''
  }
  rows.element.ondragover = (event) => event.preventDefault()
  rows.element.ondrop = (event) => {
    event.preventDefault()
    upload([...(event.dataTransfer?.files ?? [])])
  }
  const up = button('Up', () => enter(folder.replace(/\/[^/]*\/?$/, '') || '/'))
  const form = h('form', { class: 'row' }, up, place, h('button', {}, 'Go'))
  form.onsubmit = (event) => {
    event.preventDefault()
    enter(place.value)
  }
  return [form, problem, rows.element]
}
