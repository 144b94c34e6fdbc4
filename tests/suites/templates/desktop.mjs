// The official @e2b/desktop, as published. Prints what test_desktop.py checks.
import { Sandbox } from '@e2b/desktop'

const desktop = await Sandbox.create({ resolution: [1100, 700], timeoutMs: 600_000 })
const succeeds = (command) => desktop.waitAndVerify(command, () => true, 120)

await desktop.launch('xfce4-terminal')
await succeeds('xdotool search --onlyvisible --class xfce4-terminal')
const [terminal] = await desktop.getApplicationWindows('xfce4-terminal')
await succeeds(`xdotool getactivewindow | grep -x ${terminal}`)
await desktop.write('echo "typed $((6 * 7))" >typed')
await desktop.press('enter')
await succeeds('test -s typed')
await desktop.moveMouse(123, 456)
await desktop.stream.start({ requireAuth: true })

console.log(
  JSON.stringify({
    id: desktop.sandboxId,
    size: await desktop.getScreenSize(),
    cursor: await desktop.getCursorPosition(),
    title: await desktop.getWindowTitle(await desktop.getCurrentWindowId()),
    typed: await desktop.files.read('typed'),
    screenshot: Buffer.from(await desktop.screenshot()).toString('latin1', 1, 4),
    stream: desktop.stream.getUrl({ authKey: desktop.stream.getAuthKey() }),
  }),
)
process.exit() // the SDK stays attached to noVNC
