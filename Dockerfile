# docs/install.md says how to build and run these. The last target, light, is the default.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS environment
# A virtual environment ignores ~/.local, which Apptainer brings in with the user's home.
RUN python3 -m venv /opt/lowdose && install -d -m 1777 /data
# A user that the image does not know has no home, and Matplotlib and Keras write there.
ENV PATH=/opt/lowdose/bin:$PATH HOME=/tmp PIP_NO_CACHE_DIR=1

FROM environment AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM environment AS dependencies
COPY requirements/light.txt /opt/requirements/
RUN pip install -r /opt/requirements/light.txt
WORKDIR /data
ENTRYPOINT ["lowdose"]
CMD ["--help"]

FROM dependencies AS full
COPY requirements/tensorflow.txt /opt/requirements/
RUN pip install -r /opt/requirements/light.txt -r /opt/requirements/tensorflow.txt
COPY --from=wheel /wheel /opt/wheel
RUN pip install --no-deps /opt/wheel/*.whl
USER 1000:1000

FROM dependencies AS light
COPY --from=wheel /wheel /opt/wheel
RUN pip install --no-deps /opt/wheel/*.whl
USER 1000:1000
