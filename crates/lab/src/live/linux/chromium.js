// The page's side of a trial in Chromium. A body is a stretch of `noise`, which repeats.

function make([start, len]) {
  const bytes = new Uint8Array(len);
  for (let at = 0; at < len; start = 0) {
    const piece = noise.subarray(start, start + len - at);
    bytes.set(piece, at);
    at += piece.length;
  }
  return bytes;
}

function check(bytes, body) {
  const expected = make(body);
  let at = 0;
  while (at < bytes.length && bytes[at] === expected[at]) at++;
  if (at < Math.max(bytes.length, expected.length)) throw `a body was wrong after byte ${at}`;
}

// Gives each request's start, first byte and end in milliseconds, an error, or null at the timeout.
async function follow({ requests, parallel, timeout }) {
  const abort = new AbortController();
  const timer = setTimeout(() => abort.abort(), timeout);
  const zero = performance.now();
  const now = () => performance.now() - zero;
  const waiting = [];
  const exchanges = [];
  const exchange = async ({ url, response, upload, after, delay }) => {
    if (after !== null) await exchanges[after];
    if (delay > 0) await new Promise((wake) => setTimeout(wake, delay));
    if (parallel-- <= 0) await new Promise((wake) => waiting.push(wake));
    const post = upload && { method: "POST", body: make(upload) };
    const start = now();
    const reply = await fetch(url, { cache: "no-store", signal: abort.signal, ...post });
    const firstByte = now();
    if (!reply.ok) throw `a request got status ${reply.status}`;
    const bytes = await reply.bytes();
    const end = now();
    check(bytes, response);
    parallel++;
    waiting.shift()?.();
    return [start, firstByte, end];
  };
  for (const request of requests) exchanges.push(exchange(request));
  try {
    return await Promise.all(exchanges);
  } catch (error) {
    return abort.signal.aborted ? null : String(error);
  } finally {
    clearTimeout(timer);
    abort.abort();
  }
}
