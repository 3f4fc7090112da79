# Exports the shipped model and serves it. TF Serving has no login, so it is open to this machine only.
name: lowdose-serving

services:
  export:
    build:
      context: ../../..
      target: full
    image: lowdose:full
    command: export /data/lowdose --format savedmodel
    network_mode: none
    volumes: ["models:/data"]

  serving:
    image: tensorflow/serving:2.19.0
    depends_on:
      export:
        condition: service_completed_successfully
    environment:
      MODEL_NAME: lowdose
    command: --rest_api_timeout_in_ms=120000
    ports: ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    volumes: ["models:/models:ro"]
    restart: unless-stopped

volumes:
  models:
