ARG BASE=python:3.14-slim
FROM $BASE
RUN python -m pip install --no-cache-dir 'opentelemetry-sdk>=1.45,<2' 'prometheus-client>=0.27,<1' \
    'opentelemetry-exporter-zipkin-json>=1.45,<2' 'opentelemetry-exporter-otlp-proto-http>=1.45,<2'
WORKDIR /shop
COPY *.py ./
USER 65532
CMD ["python", "services.py"]
