import time

from django.db import connection

from celery import current_app, shared_task
from shop.models import Order


@shared_task(soft_time_limit=600)
def place(item):
    """Also reports whether the last task's connection was still open."""
    was_open = connection.connection is not None
    with connection.cursor() as cursor:
        cursor.execute("create table if not exists shop_order (id integer primary key, item text)")
    return [Order.objects.create(item=item).id, was_open]


@shared_task(soft_time_limit=600)
def transport_options():
    return current_app.connection_for_write().transport_options


@shared_task
def endless():
    time.sleep(3600)
