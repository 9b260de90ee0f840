"""An ordinary oslo.messaging client, which knows nothing of lateack."""

import os
import time

import errors
import oslo_messaging as messaging
from oslo_config import cfg


def main() -> None:
    url = os.environ["AMQP_URL"].replace("amqp://", "rabbit://", 1)
    transport = messaging.get_rpc_transport(cfg.CONF, url, allowed_remote_exmods=["errors"])
    target = messaging.Target("example", os.getenv("TOPIC", "engine"), version="1.1")
    client = messaging.get_rpc_client(transport, target)
    context = {"user": "demo", "auth_token": "not-a-real-token"}

    print("cast create_stack")
    client.cast(context, "create_stack", name="web", resources=["network", "server"])
    for _ in range(300):
        try:
            print("call show_stack:", client.call(context, "show_stack", name="web"))
            break
        except errors.StackNotFound:
            time.sleep(0.2)
    else:
        raise SystemExit("the stack was never created")

    try:
        client.call(context, "show_stack", name="mail")
    except errors.StackNotFound as e:
        print("call show_stack: raised errors.StackNotFound with", e.kwargs)
    try:
        client.call(context, "paint_stack", name="web")
    except messaging.RemoteError as e:
        print("call paint_stack: raised", e.exc_type)


if __name__ == "__main__":
    main()
