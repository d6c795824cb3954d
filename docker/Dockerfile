# From the root of a clone: docker build -f docker/Dockerfile -t li-adapter .
FROM python:3.14.8-slim-trixie AS python

FROM gcc:16.2.0-trixie AS build
COPY --from=python /usr/local /usr/local
RUN ldconfig && pip install --no-cache-dir uv==0.14.0
# Which build of PyTorch to install, as uv names it: cpu, or for a GPU one such as cu130.
ARG TORCH_BACKEND=cpu
# Optional features, separated by commas, as pyproject.toml lists them.
ARG EXTRAS=""
ENV UV_TORCH_BACKEND=$TORCH_BACKEND UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
COPY . /src
RUN uv venv --python /usr/local/bin/python /opt/li-adapter \
    && uv pip install --python /opt/li-adapter "/src${EXTRAS:+[$EXTRAS]}"

FROM python
# The cache is made here so that a volume mounted on it belongs to the user.
RUN useradd --create-home --uid 10001 li-adapter && install -d -o li-adapter -g li-adapter /home/li-adapter/.cache
COPY --from=build /opt/li-adapter /opt/li-adapter
ENV PATH=/opt/li-adapter/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/li-adapter
ENTRYPOINT ["li-adapter"]
CMD ["--help"]
