// Written by `orchestra hook install opencode`, which overwrites it. It relays two events to Python.
import { execFile } from "node:child_process"

const { command, hooks, longerThan, seconds } = SETTINGS
const SENT_BACK = "<system-reminder>\nOrchestra: "

// Resolves to the hook's reply, or to null on any fault.
const ask = (event) =>
  new Promise((resolve) => {
    const child = execFile(command[0], command.slice(1), { timeout: seconds * 1000 }, (error, reply) => {
      try {
        resolve(error ? null : JSON.parse(reply))
      } catch {
        resolve(null)
      }
    })
    child.stdin.on("error", () => {}).end(JSON.stringify(event))
  }).catch(() => null)

async function checkClosingMessage(client, id) {
  const { data: info } = await client.session.get({ path: { id } })
  const { data: messages } = await client.session.messages({ path: { id } })
  if (info.parentID || messages.at(-1).info.error) return // a sub-agent, or a turn that was stopped
  const asked = messages.findLast((message) => message.info.role === "user")
  const stop_hook_active = asked.parts.some((part) => part.text?.startsWith(SENT_BACK))
  const reply = await ask({ hook_event_name: "Stop", stop_hook_active, export: { info, messages } })
  if (!reply) return
  const { agent, model } = asked.info
  const parts = [{ type: "text", text: `${SENT_BACK}${reply.reason}\n</system-reminder>` }]
  await client.session.promptAsync({ path: { id }, body: { agent, model, parts } })
}

export const Orchestra = async ({ client }) => ({
  "tool.execute.after": async ({ tool, args }, result) => {
    if (!hooks.includes("output") || tool !== "bash" || !(result?.output?.length > longerThan)) return
    const reply = await ask({ hook_event_name: "PostToolUse", tool_input: args, tool_response: result })
    if (reply) result.output = reply.output
  },
  event: async ({ event }) => {
    if (hooks.includes("claims") && event.type === "session.idle")
      await checkClosingMessage(client, event.properties.sessionID).catch(() => {})
  },
})
