package fleettest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/netip"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/measure/pairtest"
	"fabricprobe/probe/internal/read/local"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/internal/remote/peer"
	"fabricprobe/probe/internal/remote/wire"
)

const (
	// leaderSilence is how long rank 0 may send nothing, not even a heartbeat.
	leaderSilence = time.Minute
	// stopGrace is how long a rank that was told to stop stays, so that rank 0 learns why it goes.
	stopGrace = time.Second
	// Pauses between tries to reach rank 0 double from the first to the longest.
	firstPause, longestPause = 20 * time.Millisecond, time.Second
)

// Member is one rank's own part: it describes its node, and is either end of a pair test when asked.
type Member struct {
	Place  launcher.Place
	Secret wire.Secret
	// Host and Port are where rank 0 waits for the others, and JoinWait is for how long.
	Host, Port string
	JoinWait   time.Duration
	// Test runs a pair test against the far end at that address.
	Test func(ctx context.Context, address string, settings fleetrun.Settings) (fleetrun.PairTest, error)

	// only, if set, holds another command's operations.
	only wire.Handlers
	// listenHost is the address on which this rank takes a partner.
	listenHost string
	node       *facts.Node
	// unread is why node is nil.
	unread error

	mutex    sync.Mutex
	snapshot json.RawMessage
	// stopServer ends the far end that is on offer, and waits for its workers to end.
	stopServer func()
	// lent is the end that relayed requests go to.
	lent      peer.End
	dismissal *string
}

// probe tries again after a stuck call: when every node loads libibverbs from one file server at once, the first try can be slow.
func (m *Member) probe(ctx context.Context) {
	m.node, m.unread = live.Read(ctx, 0)
	if m.unread == nil && len(m.node.Access.StuckCalls) > 0 {
		if again, err := live.Read(ctx, 0); err == nil && ctx.Err() == nil {
			m.node = again
		}
	}
}

// Follow is the whole run of every rank but 0.
func (m *Member) Follow(ctx context.Context) error {
	address := net.JoinHostPort(m.Host, m.Port)
	m.probe(ctx)
	conn, err := m.reach(ctx, address)
	if err != nil {
		return fmt.Errorf("rank %d could not join rank 0 at %s: %w", m.Place.Rank, address, err)
	}
	m.listenHost, _, _ = net.SplitHostPort(conn.LocalAddr().String())
	if err := m.serve(ctx, conn); err != nil {
		return fmt.Errorf("rank %d: %w", m.Place.Rank, err)
	}
	return nil
}

// reach keeps trying, since rank 0 may start last.
func (m *Member) reach(ctx context.Context, address string) (net.Conn, error) {
	waiting, cancel := context.WithTimeout(ctx, m.JoinWait)
	defer cancel()
	var failure error
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		conn, err := (&net.Dialer{Timeout: wire.HandshakeLimit}).DialContext(waiting, "tcp", address)
		if err == nil {
			conn, err = wire.SecureCaller(waiting, conn, m.Secret)
		}
		if err == nil || errors.Is(err, wire.ErrWrongSecret) {
			return conn, err
		}
		if failure == nil || waiting.Err() == nil {
			failure = err
		}
		select {
		case <-waiting.Done():
			return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("%w (tried for %v)", failure, m.JoinWait))
		case <-time.After(pause/2 + rand.N(pause)): // Thousands of ranks must not all come back at once.
		}
	}
}

// withGrace returns a context that ends stopGrace after ctx does, for the same cause.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, func() { cancel(context.Cause(ctx)) }) })
	return longer, func() {
		forget()
		cancel(nil)
	}
}

// serve answers rank 0 until it hangs up.
func (m *Member) serve(ctx context.Context, conn net.Conn) error {
	defer conn.Close()
	serving, stop := withGrace(ctx)
	defer stop()

	err := wire.Serve(serving, conn, m.narrow(m.handlers(ctx)), leaderSilence)
	m.withdraw()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	switch {
	case m.dismissal != nil && *m.dismissal != "":
		return errors.New(*m.dismissal)
	case m.dismissal != nil || ctx.Err() != nil:
		return nil
	case err != nil:
		return fmt.Errorf("rank 0 froze, so there is no report: %w", err)
	}
	return errors.New("rank 0 ended, or gave this rank up, before the test was over")
}

// handlers answer for as long as the connection lasts, which is a little beyond run.
func (m *Member) handlers(run context.Context) wire.Handlers {
	h := wire.Handlers{}
	wire.Ping.Answer(h, func(context.Context, wire.Nothing) (wire.Pong, error) { return wire.Pong{}, nil })
	introduce.Answer(h, func(_ context.Context, offered wire.Versions) (introduction, error) { return m.introduce(offered), nil })
	askSnapshot.Answer(h, func(_ context.Context, given nodeName) (nodeFacts, error) { return m.describe(given.Name) })
	offer.Answer(h, func(context.Context, wire.Nothing) (serverPort, error) { return m.offer(run) })
	withdraw.Answer(h, func(context.Context, wire.Nothing) (wire.Nothing, error) {
		m.withdraw()
		return wire.Nothing{}, nil
	})
	runTest.Answer(h, func(ctx context.Context, request testRequest) (fleetrun.PairTest, error) {
		testing, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(run, cancel)()
		return m.test(testing, request)
	})
	relay.Answer(h, func(ctx context.Context, request relayed) (reply relayed, err error) {
		end, err := m.lend(run)
		if err == nil {
			reply.Body, err = end.Call(ctx, request.Op, request.Body)
		}
		return reply, err
	})
	awaitStop.Answer(h, func(ctx context.Context, _ wire.Nothing) (stopReason, error) {
		select {
		case <-run.Done():
			return stopReason{context.Cause(run).Error()}, nil
		case <-ctx.Done():
			return stopReason{}, context.Cause(ctx)
		}
	})
	dismiss.Answer(h, func(_ context.Context, why stopReason) (wire.Nothing, error) {
		m.mutex.Lock()
		defer m.mutex.Unlock()
		m.dismissal = &why.Reason
		return wire.Nothing{}, nil
	})
	return h
}

func (m *Member) introduce(offered wire.Versions) introduction {
	version, _ := offered.Agree()
	hardware := sha256.New()
	if m.node != nil {
		for _, device := range m.node.RDMA {
			for _, port := range device.Ports {
				fmt.Fprintln(hardware, device.Name, device.GUID, port.LID, port.GIDs)
			}
		}
	}
	return introduction{
		Version: version, Rank: m.Place.Rank, Size: m.Place.Size, Job: m.Place.Job, FeatureList: wire.OwnFeatures(),
		Identity: fleetrun.Identity{Name: cmp.Or(m.Place.Node, local.Name()), Hardware: hex.EncodeToString(hardware.Sum(nil))},
	}
}

func (m *Member) describe(name string) (_ nodeFacts, err error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.unread != nil {
		return nodeFacts{}, m.unread
	}
	m.node.Name = name
	m.snapshot, err = source.EncodeSnapshot(m.node)
	return nodeFacts{Snapshot: m.snapshot, Slots: readSlots(local.Files()), CPUs: runtime.NumCPU()}, err
}

// readSlots touches no hardware: a slot's address is the kernel's own record.
func readSlots(root fs.FS) map[string]string {
	files, _ := fs.Glob(root, "sys/bus/pci/slots/*/address")
	slots := map[string]string{}
	for _, file := range files {
		if address, err := fs.ReadFile(root, file); err == nil {
			slots[strings.TrimSpace(string(address))] = path.Base(path.Dir(file))
		}
	}
	return slots
}

func (m *Member) asProbed(ctx context.Context) (context.Context, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.snapshot == nil {
		return nil, errors.New("the node has not been described")
	}
	return pairtest.AsProbed(ctx, m.node.Name, m.snapshot), nil
}

// offer starts a server for one test, so that nothing a partner leaves behind reaches the next round.
func (m *Member) offer(ctx context.Context) (serverPort, error) {
	m.withdraw()
	ctx, err := m.asProbed(ctx)
	if err != nil {
		return serverPort{}, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(m.listenHost, "0"))
	if err != nil {
		return serverPort{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	server := peer.Server{Secret: m.Secret, Once: true}
	serving.Go(func() { _ = server.Serve(ctx, listener, pairtest.NewLocalEnd) }) // The caller reports a far end that is not there.

	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.stopServer = func() {
		cancel()
		serving.Wait()
	}
	address, err := netip.ParseAddrPort(listener.Addr().String())
	return serverPort{Port: int(address.Port())}, err
}

func (m *Member) lend(ctx context.Context) (wire.End, error) {
	ctx, err := m.asProbed(ctx)
	if err != nil {
		return nil, err
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.lent == nil {
		m.lent = pairtest.NewLocalEnd(ctx, nic.StallLimit(ctx))
	}
	return m.lent, nil
}

func (m *Member) withdraw() {
	m.mutex.Lock()
	stop, lent := m.stopServer, m.lent
	m.lent = nil
	m.mutex.Unlock()
	if lent != nil {
		lent.Close()
	}
	if stop != nil {
		stop()
	}
}

func (m *Member) test(ctx context.Context, request testRequest) (fleetrun.PairTest, error) {
	ctx, err := m.asProbed(ctx)
	if err != nil {
		return fleetrun.PairTest{}, err
	}
	test, err := m.Test(ctx, net.JoinHostPort(cmp.Or(request.Host, m.Host), strconv.Itoa(request.Port)), request.Settings)
	return test, cmp.Or(context.Cause(ctx), err)
}
