// The parts of the API's replies that the dashboard reads, and the shapes that its modules share.

/** One visit to a page. `signal` aborts when the user leaves it. */
interface View {
  signal: AbortSignal
  /** The decoded parts of the address after the page's name. */
  parts: string[]
  /** A page that sets this is told of a change after parts[0], instead of being made anew. */
  follow?: (parts: string[]) => void
}

type Child = Node | string | number | false | null | undefined | Child[]
type Role = 'viewer' | 'member' | 'admin' | 'operator'

interface Column<Row> {
  title: string
  cell: (row: Row) => Child
  /** `number` aligns right; `actions` does too, and hides the title. */
  kind?: 'number' | 'actions'
}

interface Sandbox {
  sandboxID: string
  templateID: string
  alias?: string
  clientID: string
  backend: string
  state: string
  lost?: boolean
  cpuCount: number
  memoryMB: number
  startedAt: string
  endAt: string
  metadata: Record<string, string>
  savedState?: string
  envdAccessToken?: string
  network?: { allowPublicTraffic?: boolean }
}

/** What a tab of a sandbox's page is given. */
interface Tab {
  sandbox: Sandbox
  signal: AbortSignal
  /** Runs something that cuts the sandbox's connections, with the tabs stopped meanwhile. */
  disrupt: (action: () => Promise<unknown>) => Promise<void>
}

interface Snapshot {
  id: string
  names: string[]
  sandboxID: string
  parentID?: string
  createdAt: string
  savedState: string
  sizeBytes: number
}

interface Template {
  templateID: string
  names: string[]
  isDefault: boolean
  public: boolean
  buildStatus: string
  cpuCount: number
  memoryMB: number
  spawnCount: number
  updatedAt: string
}

interface Build {
  buildID: string
  status: string
  tags: string[]
  createdAt: string
}

interface LogEntry {
  timestamp: string
  level: string
  message: string
}

interface Metric {
  timestamp: string
  cpuUsedPct: number
  memUsed: number
  memTotal: number
  diskUsed: number
  diskTotal: number
}

interface Connection {
  time: string
  protocol: string
  host?: string
  address?: string
  port?: number
  allowed: boolean
  rule: string
  sent: number
  received: number
  error?: string
}

interface FileEntry {
  name: string
  path: string
  type?: string
  size?: string
  permissions: string
  owner: string
  modifiedTime?: string
  symlinkTarget?: string
}

interface Volume {
  volumeID: string
  name: string
  sizeMB: number
  createdAt: string
}

interface ClusterNode {
  nodeID: string
  backend?: string
  state: string
  held?: boolean
  cordoned?: boolean
  address?: string
  labels?: Record<string, string>
  capacity?: Record<string, number>
  usage?: Record<string, number>
}

interface ApiKey {
  id: string
  name: string
  role: string
  createdAt: string
  expiresAt?: string
  mask: { prefix: string; maskedValuePrefix: string; maskedValueSuffix: string }
}

interface Usage {
  teamID: string
  start: string
  cpuSeconds: number
  gibSeconds: number
  sandboxSeconds: number
  steps: Usage[]
}
