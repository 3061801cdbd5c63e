# Adds the worker to the image that you built by AndroidWorld's guide.
ARG IMAGE=android_world:latest
FROM ${IMAGE}

COPY rollout /opt/android-coach/rollout
COPY worker /opt/android-coach/worker
RUN uv pip install --system /opt/android-coach/worker

COPY examples/androidworld/start.sh /opt/android-coach/start.sh
ENTRYPOINT ["bash", "/opt/android-coach/start.sh"]
