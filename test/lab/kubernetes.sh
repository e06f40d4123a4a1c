# Starts one guest's part of a cluster: a node on each, the API on n1, and the controllers and DNS on n2.
# It is given $tools, $files (the key, the images and the device plugin) and $token. Logs are /run/kubernetes/*.log.
PATH=$tools/bin:$PATH
name=$(uname -n)
address=198.18.0.${name#n}
mkdir -p /run/kubernetes /etc/cni/net.d
cd /run/kubernetes
cp "$files"/lab.{crt,key} "$files/rdmaplugin" .
for folder in /var/lib/{kubelet,containerd} /var/log; do
	mkdir -p $folder
	mount -t tmpfs none $folder
done
mount --make-rshared /

# On a slow machine, a part may give up waiting for another.
keep() {
	(until "$@"; do sleep 1; done >>"${1##*/}.log" 2>&1 </dev/null &)
}

cat >config <<END
{apiVersion: v1, kind: Config, current-context: lab, contexts: [{name: lab, context: {cluster: lab, user: lab}}],
 clusters: [{name: lab, cluster: {server: "https://198.18.0.1:443", certificate-authority: $PWD/lab.crt}}],
 users: [{name: lab, user: {token: $token}}]}
END
cat >curl <<END
silent
show-error
fail-with-body
cacert = $PWD/lab.crt
header = "Authorization: Bearer $token"
END
export KUBECONFIG=$PWD/config

# With no kube-proxy, the first address for services must be the API server's own.
if [ $name = n1 ]; then
	echo "$token,lab,lab,system:masters" >tokens
	keep etcd --data-dir /run/kubernetes/etcd
	keep kube-apiserver --etcd-servers=http://127.0.0.1:2379 --secure-port=443 --advertise-address=$address \
		--service-cluster-ip-range=198.18.0.0/24 --tls-cert-file=lab.crt --tls-private-key-file=lab.key \
		--token-auth-file=tokens --authorization-mode=RBAC --allow-privileged --kubelet-preferred-address-types=InternalIP \
		--service-account-issuer=lab --service-account-key-file=lab.key --service-account-signing-key-file=lab.key \
		--disable-admission-plugins=TaintNodesByCondition --enable-priority-and-fairness=false --profiling=false \
		--etcd-count-metric-poll-period=0 --etcd-db-metric-poll-interval=0 --etcd-compaction-interval=0
fi

# A pod without the host's network reaches only its own node.
cat >/etc/cni/net.d/pods.conf <<END
{"cniVersion": "0.3.1", "name": "pods", "type": "ptp",
 "ipam": {"type": "host-local", "subnet": "198.19.${name#n}.0/24", "routes": [{"dst": "0.0.0.0/0"}], "dataDir": "/run/cni"}}
END
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.zfs", "io.containerd.snapshotter.v1.btrfs"]
[timeouts]
"io.containerd.timeout.shim.load" = "60s"
"io.containerd.timeout.shim.cleanup" = "60s"
"io.containerd.timeout.shim.shutdown" = "60s"
"io.containerd.timeout.task.state" = "60s"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
stats_collect_period = 3600
cni.bin_dir = "$tools/debs/usr/lib/cni"
END
keep containerd --config containerd.toml
until [ -S /run/containerd/containerd.sock ]; do sleep 0.5; done
for image in "$tools/pause.tar" "$files"/*.tar; do
	ctr --connect-timeout 2m --namespace k8s.io images import "$image"
done

until curl -K curl https://198.18.0.1/readyz >/dev/null 2>&1; do sleep 2; done
cat >kubelet.yaml <<END
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, tlsCertFile: lab.crt, tlsPrivateKeyFile: lab.key,
 authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, authorization: {mode: AlwaysAllow},
 clusterDNS: [198.18.0.2], clusterDomain: cluster.local, resolvConf: "", makeIPTablesUtilChains: false,
 cgroupDriver: cgroupfs, cgroupsPerQOS: false, enforceNodeAllocatable: [], localStorageCapacityIsolation: false,
 evictionHard: {}, imageGCHighThresholdPercent: 100, runtimeRequestTimeout: 10m, volumeStatsAggPeriod: 1h, nodeStatusUpdateFrequency: 3s}
END
keep kubelet --config kubelet.yaml --kubeconfig config --node-ip $address --housekeeping-interval 1h
keep ./rdmaplugin

if [ $name = n2 ]; then
	alone=(--kubeconfig config --leader-elect=false --secure-port=0)
	keep kube-controller-manager "${alone[@]}" --root-ca-file lab.crt \
		--controllers job,daemonset,endpointslice,serviceaccount,root-ca-cert-publisher
	keep kube-scheduler "${alone[@]}"
	printf 'cluster.local {\n kubernetes {\n  kubeconfig config lab\n }\n}\n' >Corefile
	keep coredns
	# Without this account, the API refuses pods.
	until curl -K curl https://198.18.0.1/api/v1/namespaces/default/serviceaccounts/default >/dev/null 2>&1; do sleep 2; done
fi
