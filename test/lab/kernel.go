package lab

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/test/harness"
)

// ErrNoKernel means that the machine's package sources offer no kernel of the series asked for.
var ErrNoKernel = errors.New("this distribution offers no such kernel")

// bootModules are loaded from the initramfs, where the kernel has them as modules. Guests can modprobe any other.
var bootModules = []string{
	"virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay", "virtio_net",
	"crc32_generic", "rdma_rxe", "ib_uverbs", "sch_tbf",
}

// cacheFormat must rise whenever a cached kernel's folder would come out differently.
const cacheFormat = 2

// kernel is a folder in the cache: "image", "modules" (the whole tree) and "boot" (bootModules, in loading order).
type kernel string

func (k kernel) path(name string) string { return filepath.Join(string(k), name) }

// findKernel returns a kernel of the series. With none named it prefers those that the tests were written on.
func findKernel(series string) (kernel, error) {
	if series != "" {
		return cachedKernel(series)
	}
	for _, series := range []string{"6.1", "6.12"} {
		if k, err := cachedKernel(series); !errors.Is(err, ErrNoKernel) {
			return k, err
		}
	}
	return cachedKernel("")
}

// cachedKernel unpacks a kernel once. Its folder appears by a rename, so an interrupted run leaves none.
func cachedKernel(series string) (kernel, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	recipe := sha256.Sum256(fmt.Append(nil, cacheFormat, bootModules))
	dir := filepath.Join(cache, "fabricprobe-lab", fmt.Sprintf("linux%s-%x", series, recipe[:4]))
	unlock, err := harness.Lock(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(dir); err == nil {
		return kernel(dir), nil
	}
	offered, err := output("", "apt-cache", "pkgnames", "linux-")
	if err != nil {
		return "", err
	}
	release, packages := chooseKernel(strings.Fields(string(offered)), series)
	if release == "" {
		return "", fmt.Errorf("%w: Linux %s", ErrNoKernel, series)
	}
	work := dir + ".part"
	if err := errors.Join(os.RemoveAll(work), os.MkdirAll(filepath.Join(work, "out", "boot"), 0o755)); err != nil {
		return "", err
	}
	if err := unpackKernel(work, release, packages); err != nil {
		return "", fmt.Errorf("guest kernel %s: %w", release, err)
	}
	return kernel(dir), errors.Join(os.Rename(filepath.Join(work, "out"), dir), os.RemoveAll(work))
}

// Debian's and Ubuntu's general-purpose kernels; their cloud and real-time flavours lack modules that we need.
var kernelImage = regexp.MustCompile(`^linux-image-(\d+\.\d+\.\d+(?:-\d+|\+\w+(?:\.\d+)?)?-(?:amd64|generic))$`)

// chooseKernel picks the newest release of a series, or of any if series is empty, and the packages that hold it.
func chooseKernel(offered []string, series string) (release string, packages []string) {
	for _, name := range offered {
		match := kernelImage.FindStringSubmatch(name)
		if match == nil || series != "" && !strings.HasPrefix(match[1], series+".") {
			continue
		}
		if slices.Compare(numbers(match[1]), numbers(release)) > 0 {
			release = match[1]
		}
	}
	for _, part := range []string{"image", "binary", "modules", "modules-extra"} {
		if name := "linux-" + part + "-" + release; slices.Contains(offered, name) {
			packages = append(packages, name)
		}
	}
	return release, packages
}

func numbers(release string) (all []int) {
	for _, digits := range strings.FieldsFunc(release, func(r rune) bool { return r < '0' || r > '9' }) {
		n, _ := strconv.Atoi(digits)
		all = append(all, n)
	}
	return all
}

// unpackKernel fills work/out.
func unpackKernel(work, release string, packages []string) error {
	if _, err := output(work, "apt-get", append([]string{"download"}, packages...)...); err != nil {
		return fmt.Errorf("%w\nif the package lists are old, run apt-get update", err)
	}
	// lib is a link, as on an installed system, since some releases ship /lib/modules and some /usr/lib/modules.
	const unpack = `set -e; mkdir -p root/usr/lib; ln -s usr/lib root/lib
		for deb in *.deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C root; done
		depmod -b root "$1"; cp "$(find root -type f -name 'vmlinuz*' | head -n 1)" out/image`
	if _, err := output(work, "sh", "-c", unpack, "sh", release); err != nil {
		return err
	}
	if err := errors.Join(uncompressImage(filepath.Join(work, "out/image")), copyBootModules(work, release)); err != nil {
		return err
	}
	return os.Rename(filepath.Join(work, "root/usr/lib/modules"), filepath.Join(work, "out/modules"))
}

func copyBootModules(work, release string) error {
	var files []string
	for _, module := range bootModules {
		// A kernel may have dropped a module; if it mattered, the guest says so as it boots.
		steps, _ := output(work, "modprobe", "-C", os.DevNull, "-d", filepath.Join(work, "root"), "-S", release, "-D", module)
		for step := range strings.Lines(string(steps)) {
			if file, ok := strings.CutPrefix(strings.TrimSpace(step), "insmod "); ok && !slices.Contains(files, file) {
				files = append(files, file)
			}
		}
	}
	for i, file := range files {
		unpacker := "xz" // which passes a plain file through
		if strings.HasSuffix(file, ".zst") {
			unpacker = "zstd"
		}
		code, err := output(work, unpacker, "-dcf", file)
		if err != nil {
			return err
		}
		name, _, _ := strings.Cut(filepath.Base(file), ".")
		if err := os.WriteFile(filepath.Join(work, "out/boot", fmt.Sprintf("%02d-%s.ko", i, name)), code, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// output runs a program on this machine, looking in the sbin folders too.
func output(dir, program string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("env", append([]string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin", program}, args...)...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}
