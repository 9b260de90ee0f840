"""Stands in for heat-api, with Heat's own RPC client. It knows nothing of lateack.

It makes Heat's tables and prints "ready". Then it answers each line of its input with one line:
"create STACK TEMPLATE", "delete STACK" or "show STACK".
"""

import os
import sys
from pathlib import Path
from typing import Any

from heat.common import context, messaging, template_format
from heat.db.sqlalchemy import api as database
from heat.rpc.client import EngineClient
from oslo_config import cfg


class Stacks:
    def __init__(self) -> None:
        self.engine = EngineClient()
        self.identities: dict[str, Any] = {}
        self.context = context.RequestContext(
            username="demo",
            password="not-a-real-password",
            user_id="demo",
            project_id="demo",
            project_name="demo",
            auth_url=os.environ["OS_CLIENTS_KEYSTONE__AUTH_URI"],
            roles=["member"],
            is_admin=False,
        )

    def create(self, name: str, template: str) -> str:
        parsed = template_format.parse(Path(template).read_text())
        self.identities[name] = self.engine.create_stack(self.context, name, parsed, params={}, files={}, args={})
        return "accepted"

    def delete(self, name: str) -> str:
        self.engine.delete_stack(self.context, self.identities[name])
        return "accepted"

    def show(self, name: str) -> str:
        with_deleted = context.RequestContext.from_dict({**self.context.to_dict(), "show_deleted": True})
        [stack] = self.engine.show_stack(with_deleted, self.identities[name])
        outputs = [f"{output['output_key']}={output['output_value']}" for output in stack.get("outputs", [])]
        return " ".join([f"{stack['stack_action']}_{stack['stack_status']}", *outputs])


def main() -> None:
    cfg.CONF(["--config-file", "heat.conf"], project="heat")
    database.db_sync(database.get_engine())
    messaging.setup()
    stacks = Stacks()
    print("ready", flush=True)
    for line in sys.stdin:
        action, *arguments = line.split()
        print(getattr(stacks, action)(*arguments), flush=True)


if __name__ == "__main__":
    main()
