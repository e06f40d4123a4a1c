package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"fabricprobe/test/harness"
	"fabricprobe/test/lab/internal/control"
)

// fetchKubernetes fills the working folder. The container runtime is unpacked and not installed,
// since it would clash with a machine's own Docker.
const fetchKubernetes = `set -e
micromamba create --quiet --yes --prefix "$PWD/conda" --override-channels --channel conda-forge \
	kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm=4 etcd coredns
apt-get download containerd runc containernetworking-plugins
for deb in *.deb; do dpkg -x "$deb" debs; done
mkdir bin
for program in conda/bin/kube* conda/bin/etcd conda/bin/coredns conda/bin/helm debs/usr/*bin/*; do ln -sf "../$program" bin; done

echo 'int pause(void); int main(void) { for (;;) pause(); }' | gcc -static -s -x c -o pause -
umoci init --layout layout
image=layout:localhost/pause:lab
umoci new --image $image
tar --owner=0 --group=0 --mode=755 -cf layer.tar pause
umoci raw add-layer --image $image layer.tar
umoci config --image $image --config.entrypoint /pause
tar -C layout -cf pause.tar .
rm -r *.deb layout layer.tar
touch complete`

// KubernetesTools returns the folder whose bin/ holds Kubernetes, containerd and helm. It fetches them once, with micromamba.
func KubernetesTools() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	recipe := sha256.Sum256([]byte(fetchKubernetes))
	dir := filepath.Join(cache, "fabricprobe-lab", fmt.Sprintf("kubernetes-%x", recipe[:4]))
	unlock, err := harness.Lock(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(filepath.Join(dir, "complete")); err == nil {
		return dir, nil
	}
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)); err != nil {
		return "", err
	}
	_, err = output(dir, "sh", "-c", fetchKubernetes)
	return dir, err
}

// writeCertificate makes the one key of a cluster, for all its servers and its tokens. A guest would take long to make its own.
func writeCertificate(dir string, nodes int) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	self := &x509.Certificate{
		Subject: pkix.Name{CommonName: "lab"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	for node := 1; node <= nodes; node++ {
		self.IPAddresses = append(self.IPAddresses, net.ParseIP(control.Address(node, control.Management)))
	}
	certificate, err := x509.CreateCertificate(rand.Reader, self, self, &key.PublicKey, key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalECPrivateKey(key)
	return errors.Join(err,
		os.WriteFile(filepath.Join(dir, "lab.crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o644),
		os.WriteFile(filepath.Join(dir, "lab.key"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private}), 0o600))
}
