//go:build release

package release_test

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	imageName     = "localhost/fabricprobe:" + release
	maxImageBytes = 60e6
)

func imageArchive(dist, arch string) string {
	return filepath.Join(dist, "fabricprobe-"+release+"-linux-"+arch+".oci.tar")
}

func checkImages(t *testing.T, source checkout, dist string) {
	// Ubuntu keeps its packages for arm64 at another address.
	archs := strings.TrimSpace(shell(t, source.dir, "echo amd64 $(grep -qx ID=debian /etc/os-release && echo arm64)"))
	shell(t, source.dir, `umask 077; make image DIST="$1" ARCHS="$2"`, dist, archs)
	for arch, cpu := range map[string]string{"amd64": "x86_64", "arm64": "aarch64"} {
		t.Run(arch, func(t *testing.T) {
			if !strings.Contains(archs, arch) {
				t.Skip("only Debian's sources have both architectures")
			}
			dir := t.TempDir()
			config := shell(t, dir, `mkdir layout; tar -C layout -xf "$1"; umoci raw unpack --rootless --image "layout:$2" root
				grep -l Entrypoint layout/blobs/*/* | xargs cat`, imageArchive(dist, arch), imageName)
			wantPhrases(t, config, `"Entrypoint":["/usr/bin/fabricprobe"]`, `"architecture":"`+arch+`"`, `"User":"65534:65534"`)
			root := filepath.Join(dir, "root")
			var size float64
			if _, err := fmt.Sscan(shell(t, root, "du -sb ."), &size); err != nil || size > maxImageBytes {
				t.Errorf("it unpacks to %.0f bytes (%v)", size, err)
			}
			t.Logf("it unpacks to %.1f MB", size/1e6)
			shell(t, root, `for package in fabricprobe $(ls var/lib/dpkg/status.d); do test -s usr/share/doc/$package/copyright; done
				test -s usr/share/common-licenses/GPL-2; test -s etc/libibverbs.d/mlx5.driver; ! ls usr/lib/*/libnvidia* 2>/dev/null`)
			checkLibraries(t, filepath.Join(root, "usr/lib", cpu+"-linux-gnu"))
			wantPhrases(t, shell(t, root, `qemu-$1 -L . -E LD_LIBRARY_PATH=$PWD/usr/lib/$1-linux-gnu usr/bin/fabricprobe version`, cpu),
				"fabricprobe "+release+" ("+source.commit+")", arch)
		})
	}
}

// checkLibraries checks that libibverbs and each of its providers find all that they need in their folder.
func checkLibraries(t *testing.T, folder string) {
	providers, _ := filepath.Glob(filepath.Join(folder, "libibverbs/*.so"))
	if !strings.Contains(strings.Join(providers, " "), "libmlx5-") {
		t.Fatalf("the providers are %q", providers)
	}
	for _, path := range append(providers, filepath.Join(folder, "libibverbs.so.1")) {
		library, err := elf.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		needed, err := library.ImportedLibraries()
		for _, name := range needed {
			_, statErr := os.Stat(filepath.Join(folder, name))
			err = errors.Join(err, statErr)
		}
		if err = errors.Join(err, library.Close()); err != nil {
			t.Errorf("%s: %v", filepath.Base(path), err)
		}
	}
}
