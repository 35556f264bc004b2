"""A bare grpcio server, which returns each request's bytes: the least that a unary call can cost.

It has the gateway's event loop, and prints its address.
"""

import grpc
import uvloop

METHOD = "/Echo/Echo"


async def echo_request(request, context):
    return request


async def serve_echo():
    server = grpc.aio.server(options=[("grpc.enable_channelz", 0)])
    handlers = {"Echo": grpc.unary_unary_rpc_method_handler(echo_request)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Echo", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve_echo())
