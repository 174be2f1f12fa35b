# The servers and both workers. PyTorch brings its own CUDA libraries; the host needs the driver.
# The compiler is for torch.compile. Without it, training is slower.
FROM python:3.11-slim
RUN apt-get update && apt-get install --yes --no-install-recommends curl g++ git socat \
    && rm -rf /var/lib/apt/lists/*
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[servers]' \
    && install /source/infra/serve.sh /usr/local/bin/ \
    && useradd --create-home --home-dir /data biorestore
USER biorestore
WORKDIR /data
