// Gives a confined Pi the repository's skills, prompts, instructions and MCP servers.
//
// Pi loads these only from a project that it trusts, and then also that project's settings and
// extensions, which could replace the provider, the gate or the bus's own server. So the project
// is not trusted, and this extension brings in the rest.

import { existsSync, readFileSync, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";

const warn = (what, why) => console.error(`Mosaic Bus leaves out ${what}: ${why}.`);

function readText(file) {
  try {
    return statSync(file).isFile() ? readFileSync(file, "utf8").replace(/^\uFEFF/, "") : "";
  } catch {
    return "";
  }
}

function readObject(file) {
  try {
    return Object(JSON.parse(readText(file).trim() || "{}"));
  } catch (error) {
    warn(file, `it cannot be read (${error.message})`);
    return {};
  }
}

// From the working folder up to the top of the repository.
function folders(cwd) {
  const found = [cwd];
  while (!existsSync(join(found.at(-1), ".git"))) {
    if (found.at(-1) === "/") return [cwd];
    found.push(dirname(found.at(-1)));
  }
  return found;
}

// Pi's default hides a server's tools behind a tool that no role has.
const direct = (exposure) => (exposure === "hidden" ? "hidden" : "direct");

function registerServers(pi, file) {
  for (const [given, server] of Object.entries(Object(readObject(file).mcpServers))) {
    const name = /^mosaic($|[-_]{2})/i.test(given) ? `project-${given}` : given;
    try {
      const { auth, ...config } = server; // With `auth`, it would be sent the model's key.
      const tools = Object.entries(config.toolExposure ?? {});
      config.exposure = direct(config.exposure);
      config.toolExposure = Object.fromEntries(tools.map(([tool, how]) => [tool, direct(how)]));
      pi.registerMcpServer(name, config);
    } catch (error) {
      warn(`the MCP server ${given}`, error.message);
    }
  }
}

export default function repository(pi) {
  const cwd = process.cwd();
  const own = join(cwd, ".pi");
  registerServers(pi, join(own, "mcp.json"));

  pi.on("resources_discover", () => {
    const settings = readObject(join(own, "settings.json"));
    const paths = (kind) => {
      const named = [settings[kind]].flat().filter((path) => typeof path === "string");
      return [kind, ...named].map((path) => resolve(own, path.replace(/^\+/, "")));
    };
    const shared = folders(cwd).map((folder) => join(folder, ".agents", "skills"));
    return {
      skillPaths: [...paths("skills"), ...shared].filter(existsSync),
      promptPaths: paths("prompts").filter(existsSync),
    };
  });

  pi.on("before_agent_start", ({ systemPromptOptions: options }) => {
    const [whole, more] = ["SYSTEM.md", "APPEND_SYSTEM.md"].map((name) => readText(join(own, name)));
    if (whole) options.customPrompt = whole;
    if (more) options.appendSystemPrompt = `${options.appendSystemPrompt ?? ""}\n\n${more}`;
  });
}
