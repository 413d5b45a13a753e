# A host, and the command line. From the top of the repository: docker build -f deploy/docker/Dockerfile -t torpor .
FROM node:22-bookworm AS build
WORKDIR /opt/torpor
COPY . .
RUN npm ci --no-audit --no-fund && npm prune --omit=dev --ignore-scripts

FROM node:22-bookworm-slim
# What "torpor doctor" asks for. Debian drops a version once it has a newer one, so none can be pinned.
# hadolint ignore=DL3008
RUN apt-get update \
  && apt-get install --yes --no-install-recommends \
    ca-certificates cpio curl debian-archive-keyring e2fsprogs fakeroot gcc gpg iproute2 libc6-dev mmdebstrap \
    nftables qemu-system-x86 skopeo slirp4netns tini umoci xz-utils zstd \
  && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/torpor
COPY --from=build /opt/torpor/package.json /opt/torpor/LICENSE ./
COPY --from=build /opt/torpor/node_modules node_modules
COPY --from=build /opt/torpor/dist dist
RUN ln -s /opt/torpor/dist/src/cli/main.js /usr/local/bin/torpor

# On the volume, so that the guest's image is built once.
ENV TORPOR_CACHE=/var/lib/torpor/images
VOLUME /var/lib/torpor
EXPOSE 9464
HEALTHCHECK --start-period=30s CMD ["curl", "--fail", "--silent", "--max-time", "5", "http://127.0.0.1:9464/healthz"]
# tini reaps ended VMs, and passes a signal to the worker alone.
ENTRYPOINT ["tini", "--", "torpor"]
CMD ["--help"]
