"""HTTP/1.1 on aiohttp: plain JSON, server-sent events and the Open Inference Protocol."""
