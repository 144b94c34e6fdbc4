// The frame around the pages, and the router, which follows the address's fragment.

import { may, messageOf, session, signIn, signOut, statusOf } from './lib/api.js'
import { fill, h } from './lib/dom.js'
import { icon } from './lib/icons.js'
import { banner } from './lib/live.js'
import { empty, heading, select } from './lib/widgets.js'
import { keysPage } from './pages/keys.js'
import { nodesPage } from './pages/nodes.js'
import { playgroundPage } from './pages/playground.js'
import { sandboxPage } from './pages/sandbox.js'
import { sandboxesPage } from './pages/sandboxes.js'
import { brand, signInPage } from './pages/sign-in.js'
import { snapshotsPage } from './pages/snapshots.js'
import { templatePage } from './pages/template.js'
import { templatesPage } from './pages/templates.js'
import { usagePage } from './pages/usage.js'
import { volumesPage } from './pages/volumes.js'

/**
 * @typedef {(view: View) => Child} Page
 * @type {{name: import('./lib/icons.js').IconName, title: string, role: Role, list: Page, item?: Page}[]}
 */
const sections = [
  { name: 'sandboxes', title: 'Sandboxes', role: 'viewer', list: sandboxesPage, item: sandboxPage },
  { name: 'playground', title: 'Playground', role: 'member', list: playgroundPage },
  {
    name: 'templates',
    title: 'Templates',
    role: 'viewer',
    list: templatesPage,
    item: templatePage,
  },
  { name: 'snapshots', title: 'Snapshots', role: 'viewer', list: snapshotsPage },
  { name: 'volumes', title: 'Volumes', role: 'viewer', list: volumesPage },
  { name: 'nodes', title: 'Nodes', role: 'operator', list: nodesPage },
  { name: 'keys', title: 'API keys', role: 'admin', list: keysPage },
  { name: 'usage', title: 'Usage', role: 'viewer', list: usagePage },
]

const app = /** @type {HTMLElement} */ (document.getElementById('app'))
const content = h('div', { class: 'content' })
const navigation = h('nav', { 'aria-label': 'Pages' })

/** @type {{place: string, view: View, leave: () => void} | undefined} */
let visit

function leave() {
  visit?.leave()
  visit = undefined
  for (const dialog of document.querySelectorAll('dialog')) dialog.close()
}

function addressParts() {
  try {
    return location.hash.slice(2).split('/').map(decodeURIComponent)
  } catch {
    return [location.hash]
  }
}

function route() {
  if (!session.team) return
  const [name, ...parts] = addressParts()
  const place = JSON.stringify([name, parts[0]])
  if (visit?.place === place && visit.view.follow) return visit.view.follow(parts)
  leave()
  const section = sections.find((section) => section.name === (name || 'sandboxes'))
  const page = parts[0] ? section?.item : section?.list
  const control = new AbortController()
  visit = { place, view: { signal: control.signal, parts }, leave: () => control.abort() }

  const links = sections.filter(({ role }) => may(role))
  fill(
    navigation,
    links.map(({ name, title }) =>
      h(
        'a',
        { href: `#/${name}`, 'aria-current': name === section?.name && 'page' },
        icon(name),
        title,
      ),
    ),
  )
  const home = h('a', { href: '#/sandboxes' }, 'Go to the sandboxes')
  if (!section || !page) fill(content, heading('Not found', ''), empty('No such page', home))
  else if (!may(section.role))
    fill(content, heading(section.title, ''), empty(`This needs the ${section.role} role`, home))
  else fill(content, page(visit.view))
  document.title = [parts[0], section?.title, 'Cubicle'].filter(Boolean).join(' · ')
  scrollTo(0, 0)
  focusHeading()
}

const focusHeading = () => content.querySelector('h1')?.focus()

function themePicker() {
  const themes = [
    ['', 'System theme'],
    ['light', 'Light'],
    ['dark', 'Dark'],
  ]
  const picker = select(themes, { 'aria-label': 'Theme' })
  picker.value = localStorage.getItem('theme') ?? ''
  picker.onchange = () => {
    localStorage.setItem('theme', picker.value)
    applyTheme()
  }
  return picker
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem('theme') ?? ''
}

function showFrame() {
  const onclick = () => showSignIn('')
  fill(
    app,
    h('button', { class: 'skip', onclick: focusHeading }, 'Skip to the content'),
    h(
      'aside',
      {},
      brand(),
      navigation,
      h(
        'div',
        { class: 'account' },
        h('p', {}, h('strong', {}, session.team), h('small', {}, session.role)),
        themePicker(),
        h('button', { onclick }, 'Sign out'),
      ),
    ),
    h('main', {}, banner, content),
  )
  route()
}

/** @param {string} notice */
function showSignIn(notice) {
  leave()
  signOut()
  fill(content)
  document.title = 'Sign in · Cubicle'
  fill(app, signInPage(notice, showFrame))
  app.querySelector('input')?.focus()
}

/** Goes on with the key that this tab had before it was reloaded. */
async function resume() {
  try {
    await signIn(session.key)
    showFrame()
  } catch (error) {
    if (statusOf(error) === 401) return session.onRefused(messageOf(error))
    const retry = h('button', { class: 'primary', onclick: resume }, 'Try again')
    fill(app, h('main', { class: 'door' }, empty('Cannot sign in', messageOf(error), retry)))
  }
}

session.onRefused = (cause) => showSignIn(`Your sign-in has ended. ${cause} Sign in to go on.`)
addEventListener('hashchange', route)
applyTheme()
if (session.key) resume()
else showSignIn('')
