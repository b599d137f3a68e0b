"""The Python clients. Each module uses only those named before it.

No I/O:     limits, handles, encoder, decoder, inflow, exchange, protocol
Shared:     address, proxies, common, debugging, submission, book, instruments, shared, passage,
            refs, reservations, modules, measurement, files, board
Connecting: credential, logins, target, connector_common, tls, ssh
Blocking:   link, secure_links, files_blocking, blocking, connector
asyncio:    async_link, secure_links_async, files_async, async_board, connector_async
"""
