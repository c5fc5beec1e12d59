# Targets: cpu (the default), gpu and sagemaker. See docs/docker.md.

# Debian 12, or an image made from it. Its Python, 3.11, is the one that constraints.txt was resolved for.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS python
# Debian withdraws a package's old versions, so a pin would break the build at the next security update.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates python3 \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*


FROM python AS source
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends g++ make python3-pip python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv --without-pip /opt/jitney
WORKDIR /src
COPY . .


FROM source AS build-gpu
ARG EXTRAS=""
RUN pip --python /opt/jitney/bin/python install --no-cache-dir --constraint constraints.txt \
    --constraint docker/cuda-constraints.txt ".[cuda,grpc,s3,tracing${EXTRAS:+,$EXTRAS}]"


FROM source AS build-cpu
ARG EXTRAS=""
# The package asks for nvcc and for onnxruntime's GPU wheel, and this image needs neither.
RUN sed -i -e 's/onnxruntime-gpu/onnxruntime/' -e '/"cuda-toolkit/d' pyproject.toml constraints.txt \
    && pip --python /opt/jitney/bin/python install --no-cache-dir --constraint constraints.txt \
        --config-settings cmake.define.JITNEY_CUDA=OFF ".[grpc,s3,tracing${EXTRAS:+,$EXTRAS}]"
# Never used: onnxruntime's second copy of itself for C programs, test suites and debugging symbols.
WORKDIR /opt/jitney/lib/python3.11/site-packages
RUN rm onnxruntime/capi/libonnxruntime.so.* \
    && find numpy sympy -type d -name tests -prune -exec rm -r {} + \
    && strip --strip-debug ml_dtypes/*.so uvloop/*.so


FROM python AS runtime
RUN groupadd --gid 10001 jitney \
    && useradd --uid 10001 --gid 10001 --home-dir /cache --no-log-init jitney \
    && install --directory --owner 10001 --group 10001 /cache
COPY docker/healthcheck.py /opt/healthcheck.py
ENV PATH=/opt/jitney/bin:$PATH \
    LANG=C.UTF-8 \
    HOME=/cache \
    HF_HOME=/cache/huggingface \
    JITNEY_CACHE_FOLDER=/cache/jitney \
    JITNEY_HOST=0.0.0.0
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /cache
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=10s --start-period=10m CMD ["python", "/opt/healthcheck.py"]
ENTRYPOINT ["jitney"]
CMD ["serve"]


FROM runtime AS gpu
# CUDA and cuDNN come as wheels. NVIDIA's container runtime adds the driver's libraries.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build-gpu /opt/jitney /opt/jitney


FROM runtime AS sagemaker
COPY --from=build-cpu /opt/jitney /opt/jitney
# SageMaker unpacks the model there, gives the lone argument `serve`, and calls that port.
ENV JITNEY_PORT=8080
EXPOSE 8080
ENTRYPOINT ["/bin/sh", "-c", "exec jitney \"$@\" /opt/ml/model", "sh"]
CMD ["serve"]


FROM runtime AS cpu
COPY --from=build-cpu /opt/jitney /opt/jitney
