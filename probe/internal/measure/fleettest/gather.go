package fleettest

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/remote/wire"
)

const (
	// maxHandshakes bounds the connections that have not proved the secret. The rest wait their turn.
	maxHandshakes = 512
	// acceptPause follows a failure to accept, such as running out of descriptors.
	acceptPause = 100 * time.Millisecond
)

// rank is rank 0's connection to one member, its own included.
type rank struct {
	*wire.Client
	introduction
	// host is where it takes a partner.
	host string
	// stop is set once the rank has said that it was told to stop.
	stop atomic.Pointer[stopped]
}

// Err gives a stop as the cause of a loss, even if the rank hung up before it was let go.
func (r *rank) Err() error {
	err := r.Client.Err()
	if stop := r.stop.Load(); err != nil && stop != nil {
		return stop
	}
	return err
}

// stopped is the cause of losing a rank that was told to stop, which is no fault of its node.
type stopped struct{ cause string }

func (s *stopped) Error() string { return s.cause }

// gathering takes the ranks in.
type gathering struct {
	place  launcher.Place
	secret wire.Secret
	// needsLoad is set if the run asks for what the first release lacks.
	needsLoad bool
	// silence is how long a rank may leave a heartbeat unanswered.
	silence time.Duration
	// heartbeat is the time between two, if not the usual.
	heartbeat time.Duration
	// wrongSecrets counts the callers that had another secret, and joined the ranks that were taken.
	wrongSecrets, joined atomic.Int64
	// arrived is signalled whenever a rank has joined or been refused.
	arrived chan struct{}
	// described is closed once the nodes have been asked for their facts.
	described chan struct{}

	mutex  sync.Mutex
	ranks  []*rank
	closed bool
	// refusals says why a rank that called was not taken.
	refusals map[int]string
}

func newGathering(place launcher.Place, secret wire.Secret, silence time.Duration) *gathering {
	return &gathering{
		place: place, secret: secret, silence: silence,
		arrived: make(chan struct{}, 1), described: make(chan struct{}),
		ranks: make([]*rank, place.Size), refusals: map[int]string{},
	}
}

// listen takes every address unless host is one of this node's own: a node's name may mean
// 127.0.1.1 to itself, and a service's address belongs to no node.
func listen(ctx context.Context, host, port string) (listener net.Listener, bound string, err error) {
	var config net.ListenConfig
	if _, notIP := netip.ParseAddr(host); notIP == nil || host == "localhost" {
		listener, err = config.Listen(ctx, "tcp", net.JoinHostPort(host, port))
		if !errors.Is(err, syscall.EADDRNOTAVAIL) {
			return listener, host, err
		}
	}
	listener, err = config.Listen(ctx, "tcp", ":"+port)
	return listener, "", err
}

// accept goes on after the gathering has closed, so that a late rank learns why it has no part.
func (g *gathering) accept(ctx context.Context, listener net.Listener, config *tls.Config) {
	turns := make(chan struct{}, maxHandshakes)
	for {
		raw, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		turns <- struct{}{}
		go func() {
			conn, err := wire.SecureServer(ctx, raw, config, g.secret)
			<-turns
			if err == nil {
				host, _, _ := net.SplitHostPort(raw.RemoteAddr().String())
				g.admit(ctx, conn, host)
			} else if errors.Is(err, wire.ErrWrongSecret) {
				g.wrongSecrets.Add(1)
			}
		}()
	}
}

// admit takes a caller that has proved the secret. host is empty for rank 0 itself.
func (g *gathering) admit(ctx context.Context, conn net.Conn, host string) {
	r := &rank{Client: wire.NewClient(conn), host: host}
	r.Heartbeat = g.heartbeat
	go r.Watch(g.silence, nil)
	given, err := introduce.Ask(ctx, r, wire.Spoken())
	if err == nil {
		r.introduction = given
		err = g.register(r)
	}
	if err != nil {
		r.dismiss(err.Error())
	} else {
		go g.releaseAtStop(context.WithoutCancel(ctx), r)
	}
	select {
	case g.arrived <- struct{}{}:
	default:
	}
}

// releaseAtStop lets a rank go when it is told to stop. It stays a moment longer, in which it can still hand in its facts.
func (g *gathering) releaseAtStop(ctx context.Context, r *rank) {
	told, err := awaitStop.Ask(ctx, r, wire.Nothing{})
	if err != nil {
		return
	}
	r.stop.Store(&stopped{told.Reason})
	select {
	case <-g.described:
	case <-r.Lost():
	}
	r.Abandon(r.stop.Load())
}

func (r *rank) dismiss(reason string) {
	_, _ = dismiss.Ask(context.Background(), r, stopReason{reason}) // One that does not hear it sees the hang-up.
	r.Close()
}

func (g *gathering) register(r *rank) error {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	switch {
	case r.Job != g.place.Job || r.Size != g.place.Size || r.Rank >= r.Size:
		return errors.New("the rank 0 at that address is another job's: give each job its own --coordinator :PORT")
	case g.ranks[r.Rank] != nil || r.Rank == 0 && r.host != "":
		return errors.New("another process has this rank already")
	case wire.CheckChosen(r.Version) != nil:
		g.refusals[r.Rank] = "runs another version of fabricprobe"
		return errors.New("it shares no protocol version with rank 0: install the same fabricprobe on all nodes")
	case g.needsLoad && !r.Has(wire.FeatureFleetLoad):
		g.refusals[r.Rank] = "runs a fabricprobe that is too old for this test"
		return errors.New("this fabricprobe is too old for this test: install the same one on all nodes")
	case g.closed:
		g.refusals[r.Rank] = "joined after the test had begun"
		return errors.New("the test began without this rank: raise --join-wait")
	}
	g.ranks[r.Rank] = r
	delete(g.refusals, r.Rank)
	g.joined.Add(1)
	return nil
}

// await returns once all have joined or been refused, or the wait is over. A rank that has not joined is nil.
func (g *gathering) await(ctx context.Context, wait time.Duration, progress func(joined int)) []*rank {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for ctx.Err() == nil && g.heardFrom() < g.place.Size {
		progress(int(g.joined.Load()))
		select {
		case <-g.arrived:
		case <-ctx.Done():
		}
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.closed = true
	return g.ranks
}

func (g *gathering) heardFrom() int {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return int(g.joined.Load()) + len(g.refusals)
}

func (g *gathering) refusal(rank int) string {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.refusals[rank]
}

// dismissAll must follow await.
func (g *gathering) dismissAll() {
	var all sync.WaitGroup
	for _, r := range g.ranks {
		if r != nil {
			all.Go(func() { r.dismiss("") })
		}
	}
	all.Wait()
}
