"""The Python clients. Each module uses only those named before it.

No I/O:   limits, encoder, decoder, inflow, exchange, protocol
Shared:   address, proxies, common
Blocking: link, blocking
asyncio:  async_link, async_board
"""
