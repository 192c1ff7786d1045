// Spares each runtime a sixth of its start. To load one native addon of 17 kB, the executable
// unpacks, or reads and hashes twice, every package of the addon's npm scope: 80 MB.
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

export const name = 'dsh-evals-lock-addon'

// It needs nothing but the C library, so it works from any folder.
const ADDON = /^\/snapshot\/.*\/@deepseek-ai\/node-addon-system-[^/]+\/.*\.node$/
const COPY = fileURLToPath(new URL('./lock_addon.node', import.meta.url))

export function apply() {
  const dlopen = process.dlopen
  process.dlopen = function (module, path, ...rest) {
    if (!ADDON.test(path)) return dlopen.call(this, module, path, ...rest)
    try {
      writeFileSync(COPY, readFileSync(path), { flag: 'wx' })
      return dlopen.call(this, module, COPY, ...rest)
    } catch {
      return dlopen.call(this, module, path, ...rest) // This disk may allow no programs.
    } finally {
      rmSync(COPY, { force: true })
    }
  }
}
