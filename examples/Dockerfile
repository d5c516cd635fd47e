# In a clone:  docker build -f examples/Dockerfile -t actdet .
# Then:        docker run --rm -v "$PWD:/data" -v actdet:/cache actdet detect video.mp4
FROM python:3.13-slim
# For an NVIDIA GPU, leave this step out, and run the image with --gpus all.
RUN pip install --no-cache-dir torch torchvision --index-url https://download.pytorch.org/whl/cpu
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY actdet actdet
COPY weights weights
RUN pip install --no-cache-dir .
# A volume here keeps the weights and the converted networks from one run to the next.
ENV ACTDET_CACHE=/cache/actdet HF_HOME=/cache/huggingface
WORKDIR /data
ENTRYPOINT ["actdet"]
