"""The application of tasks.py, as a worker or beat loads it."""

import os

from tasks import make_app

app = make_app(os.environ["QUEUE"], os.environ["BACKEND"], os.environ["FOLDER"])
app.conf.accept_content = os.environ.get("ACCEPT", "json").split()
