package moorage

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "moorage.invalid/moorage/mooragev1"
)

// KeepAlive renews a lease now and at each third of its time to live, through any outage. It returns
// when the context, the client or the lease ends, with the cause.
func (c *Client) KeepAlive(ctx context.Context, leaseID string) error {
	ttl := 10 * time.Second // paces the retries until the server has told
	for {
		renewed, err := c.Leases.RenewLease(ctx, &pb.RenewLeaseRequest{LeaseId: leaseID})
		pause := ttl / 10
		switch status.Code(err) {
		case codes.OK:
			if renewed.Lease.GetExpireTime() == nil {
				return nil // it ends with its owner, and needs no renewal
			}
			ttl = renewed.Lease.Ttl.AsDuration()
			pause = ttl / 3
		case codes.FailedPrecondition, codes.NotFound, codes.InvalidArgument,
			codes.Unauthenticated, codes.PermissionDenied:
			return err
		}
		select {
		case <-time.After(pause):
		case <-c.open.Done(): // the next renewal reports it
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
