package lab

import (
	"strings"
	"testing"
)

func TestChooseKernel(t *testing.T) {
	const (
		debian12 = `linux-image-6.1.0-9-amd64 linux-image-6.1.0-47-amd64 linux-image-6.1.0-50-cloud-amd64
			linux-image-6.1.0-50-amd64-unsigned linux-image-6.12-amd64 linux-image-6.12.100+deb12-amd64 linux-image-6.12.95+deb12-amd64`
		debian13 = `linux-image-amd64 linux-image-6.12.57+deb13-amd64 linux-image-6.12.63+deb13.1-amd64 linux-image-6.12.73+deb13-rt-amd64`
		ubuntu   = `linux-image-generic linux-image-6.8.0-31-generic linux-modules-6.8.0-31-generic linux-image-6.8.0-1009-aws
			linux-image-6.8.0-90-generic linux-modules-6.8.0-90-generic linux-modules-extra-6.8.0-90-generic`
	)
	for _, c := range []struct{ offered, series, want string }{
		{debian12, "6.1", "linux-image-6.1.0-47-amd64"},
		{debian12, "6.12", "linux-image-6.12.100+deb12-amd64"},
		{debian13, "6.1", ""},
		{debian13, "6.12", "linux-image-6.12.63+deb13.1-amd64"},
		{ubuntu, "6.12", ""},
		{ubuntu, "", "linux-image-6.8.0-90-generic linux-modules-6.8.0-90-generic linux-modules-extra-6.8.0-90-generic"},
	} {
		if _, got := chooseKernel(strings.Fields(c.offered), c.series); strings.Join(got, " ") != c.want {
			t.Errorf("series %q: got %q, want %q", c.series, got, c.want)
		}
	}
}
