package fleettest

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"

	"fabricprobe/internal/sudo"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/remote/peer"
	"fabricprobe/probe/internal/remote/wire"
)

// NewMember returns a rank that knows where rank 0 waits. coordinator is its [HOST][:PORT], where the user gave one.
func NewMember(place launcher.Place, secret, coordinator string, defaultPort int) (m *Member, err error) {
	if secret == "" {
		return nil, sudo.Explain(errors.New("no secret: run `export FABRICPROBE_TOKEN=$(openssl rand -hex 24)` before the launcher, "+
			"and have it pass the variable on (mpirun -x FABRICPROBE_TOKEN), or give --token-file"), sudo.DropsSecret)
	}
	m = &Member{Place: place}
	if m.Secret, err = wire.NewSecret(secret); err != nil {
		return nil, err
	}
	m.Host, m.Port, err = coordinatorAddress(coordinator, place, defaultPort)
	return m, err
}

func coordinatorAddress(given string, place launcher.Place, defaultPort int) (host, port string, err error) {
	address, err := peer.HostPort(given)
	if err != nil {
		return "", "", fmt.Errorf("--coordinator: %w", err)
	}
	host, port, _ = net.SplitHostPort(address)
	if _, _, noPort := net.SplitHostPort(given); noPort != nil {
		port = strconv.Itoa(defaultPort)
	}
	switch number, _ := strconv.Atoi(port); {
	case number == 0:
		return "", "", errors.New("--coordinator: with port 0, the other ranks could not find rank 0")
	case host == "" && place.Head == "":
		return "", "", errors.New("the launcher does not say where rank 0 runs: add --coordinator HOST, with the first host of its list")
	}
	host = cmp.Or(host, place.Head)
	return host, port, peer.CheckHost(host)
}
