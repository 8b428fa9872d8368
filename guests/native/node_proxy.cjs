// Loaded into every Node of a native sandbox, by NODE_OPTIONS. Node ignores the proxy variables,
// so this sends `fetch`, and the agents of `http` and `https`, through a tunnel instead.
"use strict";

const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const tls = require("node:tls");

const BROKER = { host: "127.0.0.1", port: 3128 };
// Where Node's `fetch` looks for its connections. The number depends on Node's version.
const DISPATCHERS = [1, 2].map((number) => Symbol.for(`undici.globalDispatcher.${number}`));

function isDirect(host, port) {
  const direct = (process.env.no_proxy ?? process.env.NO_PROXY ?? "").split(",");
  const isBroker = host === BROKER.host && port === BROKER.port;
  return isBroker || direct.some((each) => ["*", host].includes(each.trim()));
}

// Calls back with an error, or with a socket whose bytes reach that host and port.
function tunnel(host, port, callback) {
  const place = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const options = { method: "CONNECT", path: place, headers: { host: place } };
  const request = http.request({ ...options, createConnection: () => net.connect(BROKER) });
  request.once("error", callback).once("connect", (response, socket) => {
    if (response.statusCode === 200) return callback(null, socket);
    socket.destroy();
    // The reason names the rule. The code is what a program that awaits a server tests for.
    callback(Object.assign(new Error(response.statusMessage), { code: "ECONNREFUSED" }));
  });
  request.end();
}

function connectForFetch({ protocol, hostname, port, servername }, callback) {
  const secure = protocol === "https:";
  const host = hostname.replace(/^\[|\]$/g, "");
  port = Number(port) || (secure ? 443 : 80);
  const whenReady = (socket, event) => {
    let pending = callback;
    const settle = (...outcome) => {
      pending?.(...outcome);
      pending = null;
    };
    socket.setNoDelay(true).on("error", settle).once(event, () => settle(null, socket));
  };
  const withTls = (socket) => {
    servername ||= net.isIP(host) ? undefined : host;
    const options = { socket, host, port, servername, ALPNProtocols: ["http/1.1"] };
    whenReady(tls.connect(options), "secureConnect");
  };
  if (isDirect(host, port)) {
    return secure ? withTls() : whenReady(net.connect({ host, port }), "connect");
  }
  tunnel(host, port, (error, socket) => {
    if (error || !secure) callback(error, socket);
    else withTls(socket);
  });
}

// On the prototype, since many libraries make an agent of their own to keep connections alive.
function routeAgents(module) {
  const connect = module.Agent.prototype.createConnection;
  module.Agent.prototype.createConnection = function (...given) {
    const [options, callback] = given;
    const { host, port, socketPath, socket } = options ?? {};
    // An agent that brings a socket has made its own tunnel.
    const canRoute = host && !socketPath && !socket && typeof callback === "function";
    if (!canRoute || isDirect(host, Number(port))) return connect.apply(this, given);
    tunnel(host, port, (error, socket) => {
      if (error || module === http) callback(error, socket);
      else callback(null, connect.call(this, { ...options, socket }));
    });
  };
}

// Loading Node's own undici is slow, so that waits for the first call.
function routeFetch(original) {
  let routed = false;
  globalThis.fetch = function fetch(input, init = undefined) {
    if (!routed) {
      routed = true;
      void globalThis.Headers; // Loads it, and it then makes a default dispatcher.
      for (const key of DISPATCHERS) {
        const kind = globalThis[key]?.constructor;
        // Any other kind, such as a ProxyAgent or a MockAgent, is the program's own choice.
        if (/^_?Agent$/.test(kind?.name)) globalThis[key] = new kind({ connect: connectForFetch });
      }
    }
    return original(input, init);
  };
}

// With this variable, later versions of Node follow the proxy variables themselves.
if (!(process.env.NODE_USE_ENV_PROXY && process.allowedNodeEnvironmentFlags.has("--use-env-proxy"))) {
  [http, https].forEach(routeAgents);
  if (globalThis.fetch) routeFetch(globalThis.fetch);
}
