package moorage

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"iter"
	jitter "math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "moorage.invalid/moorage/mooragev1"
)

// A server that was never reached, or one that names what it lacks, is not just restarting.
const briefRetry = 3 * time.Second

func newID() string { return rand.Text() }

// retries is the back-off of one operation. Its time limit counts from the start of the present outage.
type retries struct {
	client      *Client
	underWay    bool
	outageStart time.Time
	failures    int
}

func (r *retries) noteProgress() {
	r.client.reached.Store(true)
	*r = retries{client: r.client, underWay: true}
}

// pause takes an error from gRPC. It gives nil when it is time to try again, or else the error to report.
func (r *retries) pause(ctx context.Context, cause error) error {
	err := r.client.translate(ctx, cause)
	known, ok := err.(*Error)
	if !ok {
		return err
	}
	lost := known.Reason == serverUnreachable
	if !lost {
		r.client.reached.Store(true)
	}
	if known.Code != codes.Unavailable {
		return err
	}
	limit := r.client.retryFor
	if restarting := lost && r.client.reached.Load(); !restarting && !r.underWay {
		limit = min(limit, briefRetry)
	}
	if r.outageStart.IsZero() {
		r.outageStart = time.Now()
	}
	if time.Since(r.outageStart) >= limit {
		r.client.reached.Store(!lost) // so that the clean-up does not wait as long again
		return err
	}
	step := 35 * time.Millisecond << min(r.failures, 4)
	r.failures++
	return sleep(ctx, step+jitter.N(step))
}

func sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// intercept retries every unary call: each only reads, or carries an id or an offset.
func (c *Client) intercept(
	ctx context.Context, method string, request, reply any,
	conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	request = withRetryID(request.(proto.Message))
	retry := retries{client: c}
	for {
		err := invoke(ctx, method, request, reply, conn, options...)
		if err == nil {
			c.reached.Store(true)
			return nil
		}
		if err = retry.pause(ctx, err); err != nil {
			return err
		}
	}
}

// withRetryID fills the id that makes a retry safe. It does so in a copy, since callers reuse requests.
func withRetryID(request proto.Message) proto.Message {
	name := protoreflect.Name("request_id")
	switch request.(type) {
	case *pb.StartExecRequest, *pb.RunCommandRequest:
		name = "exec_id"
	case *pb.CallToolRequest:
		name = "call_id"
	}
	field := request.ProtoReflect().Descriptor().Fields().ByName(name)
	if field == nil || request.ProtoReflect().Has(field) {
		return request
	}
	filled := copyOf(request)
	filled.ProtoReflect().Set(field, protoreflect.ValueOfString(newID()))
	return filled
}

// copyOf is proto.CloneOf, but that a nil message gives an empty one.
func copyOf[M proto.Message](message M) M {
	copied := message.ProtoReflect().New().Interface()
	proto.Merge(copied, message)
	return copied.(M)
}

// follow yields a stream's messages across lost connections. Each time, resume asks for what has not come.
func follow[Response any](
	ctx context.Context, c *Client, resume func(context.Context) (grpc.ServerStreamingClient[Response], error),
) iter.Seq2[*Response, error] {
	return func(yield func(*Response, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		retry := retries{client: c}
		for {
			stream, err := resume(ctx)
			for err == nil {
				var message *Response
				if message, err = stream.Recv(); errors.Is(err, io.EOF) {
					return
				} else if err == nil {
					retry.noteProgress()
					if !yield(message, nil) {
						return
					}
				}
			}
			if err = retry.pause(ctx, err); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}
