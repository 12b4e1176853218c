ARG BASE=python:3.14-slim
FROM $BASE
RUN python -m pip install --no-cache-dir flask gunicorn prometheus-flask-exporter 'psycopg[binary]' \
    redis 'pika<2' requests
WORKDIR /app
COPY *.py ./
ENV PYTHONUNBUFFERED=1
USER 65532
CMD ["gunicorn", "--bind", ":8000", "--threads", "8", "--preload", "app:app"]
