// Upstream's Node.js projects as one. Its own file also needs a browser and Cloudflare's runtime.
const scale = Number(process.env.CUBE_TIME_SCALE ?? 1)

export default {
  test: {
    include: ['tests/**/*.test.ts'],
    // These test the SDK's packaging for other runtimes, and no server.
    exclude: ['tests/runtimes/**', 'tests/bundle/**'],
    globalSetup: ['cubicle/gateway.mjs'],
    setupFiles: ['tests/globalFetchFallback.setup.ts', 'cubicle/hooks.mjs'],
    testTimeout: 180_000 * scale,
    hookTimeout: 60_000 * scale,
    // Most of the time goes on the tests' own sleeps, unless the host is emulated.
    maxWorkers: scale > 1 ? 1 : 3,
  },
}
