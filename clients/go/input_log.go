package moorage

import (
	"bytes"
	"context"
	"sync"

	pb "moorage.invalid/moorage/mooragev1"
)

// inputLog holds a driver's input until the server says that the command took it.
type inputLog struct {
	mutex   sync.Mutex
	changed chan struct{}
	// pending begins at this offset in the command's whole input.
	start   int64
	pending []byte
	eof     bool
	size    *pb.TerminalSize
}

func newInputLog() *inputLog { return &inputLog{changed: make(chan struct{})} }

// change edits the log, and wakes all who wait on it.
func (l *inputLog) change(edit func()) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	edit()
	close(l.changed)
	l.changed = make(chan struct{})
}

// await checks a condition, under the lock, until it holds or stop is closed.
func (l *inputLog) await(stop <-chan struct{}, condition func() bool) bool {
	for {
		l.mutex.Lock()
		holds, changed := condition(), l.changed
		l.mutex.Unlock()
		if holds {
			return true
		}
		select {
		case <-changed:
		case <-stop:
			return false
		}
	}
}

func (l *inputLog) acknowledge(offset int64) {
	l.change(func() {
		taken := max(offset-l.start, 0)
		l.pending = l.pending[min(taken, int64(len(l.pending))):]
		l.start += taken
	})
}

// write waits until the command has taken the data, or stop is closed. It gives how many bytes are left.
func (l *inputLog) write(data []byte, stop <-chan struct{}) (left int) {
	l.change(func() { l.pending = data })
	l.await(stop, func() bool { return len(l.pending) == 0 })
	l.change(func() { left, l.pending = len(l.pending), nil })
	return left
}

// send gives one call all that the command has not taken, and then what is added.
func (l *inputLog) send(ctx context.Context, stream attachStream) {
	var (
		request  *pb.AttachRequest
		sentTo   int64
		sentSize *pb.TerminalSize
		sentEOF  bool
	)
	next := func() bool {
		sentTo = max(sentTo, l.start)
		unsent := l.pending[min(sentTo-l.start, int64(len(l.pending))):]
		switch {
		case l.size != sentSize:
			sentSize, request = l.size, &pb.AttachRequest{Action: &pb.AttachRequest_Resize{Resize: l.size}}
		case len(unsent) > 0:
			// A copy, since the writer gets its bytes back as soon as another call has delivered them.
			piece := bytes.Clone(unsent[:min(len(unsent), chunkBytes)])
			sentTo += int64(len(piece))
			request = &pb.AttachRequest{Action: &pb.AttachRequest_Input{Input: piece}}
		case l.eof && !sentEOF:
			sentEOF, request = true, &pb.AttachRequest{Action: &pb.AttachRequest_Eof{Eof: true}}
		default:
			return false
		}
		return true
	}
	for l.await(ctx.Done(), next) && stream.Send(request) == nil {
	}
}
