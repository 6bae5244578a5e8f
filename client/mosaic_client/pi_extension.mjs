// Mosaic Bus for Pi: registers the MCP server, and relays Pi's events to `mosaic hook pi`.

import { spawn } from "node:child_process";

const DEADLINE_MS = 15_000;
const BLOCK = 2;
const TOOLS = { bash: "Bash", powershell: "PowerShell", edit: "Edit", write: "Write" };

export default function mosaicBus(pi) {
  const waiters = new Set();
  let failure;

  // Never rejects. A hook that cannot start, or outlives its deadline, has no status.
  function hook(event, ctx, { wait = false } = {}) {
    return new Promise((resolve) => {
      const limits = wait ? {} : { timeout: DEADLINE_MS, killSignal: "SIGKILL" };
      const child = spawn("mosaic", ["hook", "pi", ...(wait ? ["--wait"] : [])], limits);
      const output = { stdout: "", stderr: "" };
      for (const name of Object.keys(output)) {
        child[name].setEncoding("utf8").on("data", (text) => (output[name] += text));
      }
      if (wait) waiters.add(child);
      child.on("error", (error) => resolve({ stderr: `The Mosaic Bus hook failed: ${error}` }));
      child.on("close", (status) => {
        waiters.delete(child);
        resolve({ status, ...output });
      });
      child.stdin.on("error", () => {}).end(JSON.stringify({ cwd: ctx.cwd, ...event }));
    });
  }

  // The model gets this in the user's role, so the text itself says where it comes from.
  function deliver(content, triggerTurn = true) {
    const message = { customType: "mosaic-bus", content, display: true };
    pi.sendMessage(message, { triggerTurn, deliverAs: "steer" });
  }

  async function bringMail(name, ctx, call = {}, triggerTurn = true) {
    const { status, stdout } = await hook({ hook_event_name: name, ...call }, ctx);
    if (status !== 0 || !stdout) return;
    deliver(JSON.parse(stdout).hookSpecificOutput.additionalContext, triggerTurn);
  }

  // The daemon keeps one waiter a run, and dismisses it when the agent goes back to work.
  function sleep(_event, ctx) {
    if (process.env.MOSAIC_HEADLESS) return; // The supervisor waits instead.
    const failed = { hook_event_name: "StopFailure", error: "Pi", last_assistant_message: failure };
    const event = failure ? failed : { hook_event_name: "Stop" };
    failure = undefined;
    hook(event, ctx, { wait: true }).then(({ status, stderr }) => {
      if (status === BLOCK) deliver(stderr);
    });
  }

  pi.registerMcpServer("mosaic", { command: "mosaic", args: ["mcp"], exposure: "direct" });

  pi.on("tool_call", async ({ toolName, input }, ctx) => {
    if (!Object.hasOwn(TOOLS, toolName)) return undefined;
    const tool_input = { command: input.command, file_path: input.path?.replace(/^@/, "") };
    const event = { hook_event_name: "PreToolUse", tool_name: TOOLS[toolName], tool_input };
    const { status, stderr } = await hook(event, ctx);
    if (status === 0) return undefined;
    return { block: true, reason: stderr || "The Mosaic Bus hook did not answer. Retry." };
  });
  pi.on("agent_start", async (_event, ctx) => {
    if (!process.env.MOSAIC_HEADLESS) await bringMail("UserPromptSubmit", ctx);
  });
  pi.on("message_end", ({ message }) => {
    if (message.role !== "assistant") return;
    failure = message.stopReason === "error" ? (message.errorMessage ?? "error") : undefined;
  });
  pi.on("turn_end", async (event, ctx) => {
    if (!event.toolResults?.length) return;
    const calls = event.message.content.filter((part) => part.type === "toolCall");
    await bringMail("PostToolUse", ctx, {
      tool_name: calls.at(-1)?.name,
      tool_input: calls.at(-1)?.arguments,
      tool_response: event.toolResults.map((result) => result.content),
    });
  });
  // Unless a request follows anyway, the text waits for the next one.
  pi.on("session_compact", (event, ctx) => bringMail("SessionStart", ctx, {}, !!event.willRetry));
  // An agent may be idle all night, and a refresh of its cache is a paid request.
  pi.on("cache_warming_decision", (_event, ctx) => (ctx.isIdle() ? { action: "stop" } : undefined));
  pi.on("session_start", sleep);
  pi.on("agent_settled", sleep);
  pi.on("session_shutdown", () => waiters.forEach((child) => child.kill()));
}
