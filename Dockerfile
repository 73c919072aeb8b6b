# The bundle is plain JavaScript, so one build on the builder's own platform serves every architecture.
FROM --platform=$BUILDPLATFORM node:24-bookworm-slim AS build
WORKDIR /src
COPY package.json package-lock.json ./
RUN npm ci --include=dev --ignore-scripts --no-audit --no-fund
COPY scripts/build.mjs scripts/licenses.mjs scripts/
COPY providers/ providers/
COPY src/ src/
RUN node scripts/build.mjs dist && mkdir bin && ln -s ../dist/nodebridge.js bin/nodebridge && chmod -R a+rX dist bin

FROM node:24-bookworm-slim
LABEL org.opencontainers.image.title="node-lifecycle-bridge" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /src/dist/ /opt/nodebridge/dist/
COPY --from=build /src/bin/ /opt/nodebridge/bin/
COPY LICENSE /opt/nodebridge/
ENV PATH=/opt/nodebridge/bin:$PATH
# A number, so that the kubelet can see that it is not root. The process writes no file.
USER 65532:65532
ENTRYPOINT ["nodebridge"]
CMD ["--help"]
