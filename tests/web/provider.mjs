// An OpenID provider on loopback, at which any name logs in. Arguments: its port, and the callback.

import { createRequire } from "node:module";

const { default: Provider } = createRequire(`${process.cwd()}/`)("oidc-provider");
const [port, callback] = process.argv.slice(2);
const client = { client_id: "desk", redirect_uris: [callback], token_endpoint_auth_method: "none" };
const provider = new Provider(`http://localhost:${port}`, {
  clients: [client],
  pkce: { required: () => true },
});
provider.listen(port, "127.0.0.1", () => console.log("listening"));
