// The playground's first code in each language, and the SDK programs that run a piece of code.

/** @type {Record<string, string>} */
export const examples = {
  python: `import matplotlib.pyplot as plt
import numpy as np

x = np.linspace(0, 12, 200)
for damping in (0.1, 0.3, 0.8):
    y = np.exp(-damping * x) * np.cos(2 * x)
    plt.plot(x, y, label=damping)
plt.title("Damped oscillation")
plt.legend()
plt.show()
print(f"{len(x)} points")
`,
  javascript: `const squares = [1, 2, 3, 4].map((n) => n * n)
console.log(process.version)
squares
`,
  bash: `uname -a
df -h /
`,
}

/** @type {Record<string, (code: string, language: string) => string>} */
export const sdkCalls = {
  python: (code, language) => `from e2b_code_interpreter import Sandbox

code = """\\
${code.replace(/\\|"(?=""|"?$)/g, '\\$&')}"""

with Sandbox.create() as sandbox:
    execution = sandbox.run_code(code, language="${language}")
    print(execution.logs.stdout, execution.results, execution.error)
`,
  javascript: (code, language) => `import { Sandbox } from '@e2b/code-interpreter'

const code = \`\\
${code.replace(/\\|`|\$(?=\{)/g, '\\$&')}\`

const sandbox = await Sandbox.create()
const execution = await sandbox.runCode(code, { language: '${language}' })
console.log(execution.logs.stdout, execution.results, execution.error)
await sandbox.kill()
`,
}
