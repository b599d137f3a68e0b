"""The Python clients. Each module uses only those named before it.

No I/O:   limits, encoder, decoder, inflow, exchange, protocol
Shared:   address, proxies, common, connector_common
Blocking: link, blocking, connector
asyncio:  async_link, async_board, connector_async
"""
