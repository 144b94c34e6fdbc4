// Upstream tests that are not run. Only three reasons are allowed: the public internet, E2B's own
// accounts, and a feature that the README lists as not built yet.
const INTERNET = 'needs the public internet'

export const exclusions = [
  {
    file: 'sandbox/internetAccess.test.ts',
    reason: INTERNET,
    tests: ['internet access enabled', 'internet access disabled', 'internet access default'],
  },
  {
    file: 'sandbox/network.test.ts',
    reason: INTERNET,
    tests: [
      'allow specific IP with deny all traffic',
      'deny specific IP address',
      'deny all traffic using allTraffic selector',
      'allow takes precedence over deny',
      'injected header is reflected by the httpbin sidecar',
      'denies a previously reachable IP after update',
      'omitting fields replaces all egress rules',
    ],
  },
]
