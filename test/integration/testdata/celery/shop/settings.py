import os

SECRET_KEY = "only a test"
INSTALLED_APPS = ["shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["FOLDER"] + "/shop.sqlite"}}

CELERY_BROKER_URL = os.environ["AMQP_URL"]
CELERY_BROKER_TRANSPORT_OPTIONS = {"max_retries": 5}
CELERY_RESULT_BACKEND = "rpc://"
CELERY_TASK_SOFT_TIME_LIMIT = 1
