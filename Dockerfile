# CPU:   docker build -t cclh .
# CUDA:  docker build -t cclh:cuda --build-arg TORCH_INDEX= .
#
# BASE is any image with glibc, pip and Python 3.14. PyTorch's CUDA wheels include their
# own libraries and the node provides the driver, so the CUDA image needs no special base.
ARG BASE=python:3.14-slim
# A separate step, so that other edits to pyproject.toml do not install every dependency again.
FROM $BASE AS requirements
COPY pyproject.toml /
RUN python -c "import tomllib; print(*tomllib.load(open('/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    >/requirements.txt && touch -t 200001010000 /requirements.txt

FROM $BASE

# Where PyTorch comes from. Empty means pip's usual index, whose Linux build is the CUDA one.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /tmp/build

# From the largest layer to the one that changes most.
COPY constraints.txt ./
RUN python -m pip install --constraint constraints.txt ${TORCH_INDEX:+--index-url $TORCH_INDEX} torch

COPY --from=requirements /requirements.txt ./
RUN python -m pip install --constraint constraints.txt --requirement requirements.txt

COPY pyproject.toml README.md LICENSE ./
COPY cclh cclh
RUN python -m pip install --no-deps . && rm -rf /tmp/build \
    && echo 'cclh:x:65532:65532::/tmp:/sbin/nologin' >>/etc/passwd

WORKDIR /tmp
USER 65532:65532
ENTRYPOINT ["cclh"]
CMD ["--help"]
