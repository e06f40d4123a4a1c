//go:build release

package release_test

import (
	"debug/elf"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

const newestGlibcMinor = 28

func checkDist(t *testing.T, source checkout, dist string) {
	if _, err := exec.LookPath("micromamba"); err != nil {
		t.Skip("the release compilers need micromamba")
	}
	shell(t, source.dir, `make dist DIST="$1"`, dist)
	if listed := shell(t, dist, "sha256sum -c SHA256SUMS"); strings.Count(listed, ": OK") != 6 {
		t.Errorf("want three files for each of two architectures:\n%s", listed)
	}
	t.Run("again, the same bytes", func(t *testing.T) {
		shell(t, source.dir, `umask 077; TZ=Asia/Tokyo make dist ARCHS=amd64 DIST="$2"; cd "$1"; sha256sum -c "$2/SHA256SUMS"`,
			dist, t.TempDir())
	})
	t.Run("the tarball leaves shared folders alone", func(t *testing.T) {
		got := shell(t, t.TempDir(), `mkdir -m 2775 bin; ln -s bin sbin; `+
			`tar --strip-components=1 -xf "$1"/*-amd64.tar.gz; stat --printf '%a %F, ' bin sbin`, dist)
		if want := "2775 directory, 777 symbolic link, "; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
	toolchain := strings.TrimSpace(shell(t, source.dir, "deploy/package/toolchain"))
	for _, arch := range []struct {
		name, cpu string
		machine   elf.Machine
	}{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}} {
		t.Run(arch.name, func(t *testing.T) {
			dir := t.TempDir()
			labels := shell(t, dir, `deb=$(echo "$1"/*_$2.deb) rpm=$(echo "$1"/*.$3.rpm)
				tar -xf "$1"/*-linux-$2.tar.gz --strip-components=1
				dpkg-deb -x "$deb" deb; cmp bin/fabricprobe deb/usr/bin/fabricprobe
				rpm2archive - <"$rpm" | tar -xzO ./usr/bin/fabricprobe | cmp bin/fabricprobe
				dpkg-deb -W --showformat '${Version} ${Architecture} ' "$deb"; rpm -qp --qf '%{VERSION} %{ARCH}' "$rpm"`,
				dist, arch.name, arch.cpu)
			if want := fmt.Sprintf("%[1]s-1 %[2]s %[1]s %[3]s", release, arch.name, arch.cpu); labels != want {
				t.Errorf("the packages are labelled %q, want %q", labels, want)
			}
			binary := filepath.Join(dir, "bin/fabricprobe")
			checkLinking(t, binary, arch.machine)

			// The sysroot holds a real glibc 2.28 to run on.
			sysroot := filepath.Join(toolchain, arch.cpu+"-conda-linux-gnu/sysroot")
			emulated := []string{"qemu-" + arch.cpu, "-L", sysroot, "-E", "LD_LIBRARY_PATH=" + sysroot + "/lib64", binary}
			t.Run("a test machine", func(t *testing.T) { judgesAlike(t, emulated, machine.ACSReport().Write(t)) })
			t.Run("a capture", func(t *testing.T) {
				judgesAlike(t, emulated, filepath.Join(harness.Captures(t), "lspci-text/dell-hgx-h100.lspci-vvv.txt"))
			})
		})
	}
}

// checkLinking checks that the binary asks for nothing but an old glibc, from the system's own folders.
func checkLinking(t *testing.T, path string, want elf.Machine) {
	t.Helper()
	binary, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	if binary.Machine != want {
		t.Errorf("the binary is for %v", binary.Machine)
	}
	needs, err := binary.DynamicVersionNeeds()
	if err != nil || len(needs) == 0 {
		t.Fatalf("the binary needs no symbol versions: %v", err)
	}
	for _, library := range needs {
		for _, need := range library.Needs {
			var minor int
			if _, err := fmt.Sscanf(need.Dep, "GLIBC_2.%d", &minor); err != nil || minor > newestGlibcMinor {
				t.Errorf("the binary needs %s of %s", need.Dep, library.Name)
			}
		}
	}
	glibc := []string{"libc.so.6", "libdl.so.2", "libpthread.so.0", "libresolv.so.2", "libm.so.6"}
	for tag, allowed := range map[elf.DynTag][]string{elf.DT_NEEDED: glibc, elf.DT_RPATH: nil, elf.DT_RUNPATH: nil} {
		values, err := binary.DynString(tag)
		if err != nil || slices.ContainsFunc(values, func(value string) bool { return !slices.Contains(allowed, value) }) {
			t.Errorf("the binary has %v %q (%v)", tag, values, err)
		}
	}
}

// judgesAlike checks that a command reports on a source just as the build for this machine does.
func judgesAlike(t *testing.T, command []string, source string) {
	t.Helper()
	args := []string{"node", "--json", "--config", "/dev/null", "--from", source}
	want := harness.Run(t, args...).Report(t)
	got := harness.Command{Path: command[0], Args: slices.Concat(command[1:], args)}.Run(t).Report(t)
	want.Time, want.Version, got.Time, got.Version = time.Time{}, "", time.Time{}, ""
	if diff := cmp.Diff(want, got); diff != "" || len(got.Paths) == 0 {
		t.Errorf("this machine's build (-) and the release (+), with %d paths:\n%s", len(got.Paths), diff)
	}
}
