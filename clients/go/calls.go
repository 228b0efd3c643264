package semel

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	semelv1 "semel.invalid/semel/v1"
)

// Admit charges the rate limits for a request that has no key. It neither keeps a place nor settles;
// [Client.Meter] does both. A call whose reply is lost is sent again, and so may be charged twice.
func (c *Client) Admit(ctx context.Context, request *semelv1.AdmitRequest) (*semelv1.AdmitResponse, error) {
	return semelv1.NewLedgerClient(channel{c}).Admit(ctx, request)
}

// Settle reports the true costs of work that [Client.Admit] let in, and frees the work's places. Like
// a Commit, the call goes on after ctx has ended.
func (c *Client) Settle(ctx context.Context, request *semelv1.SettleRequest) (*semelv1.SettleResponse, error) {
	if err := c.jobs.enter(context.WithoutCancel(ctx)); err != nil {
		return nil, err
	}
	defer c.jobs.leave()
	request, reply := proto.CloneOf(request), &semelv1.SettleResponse{}
	if err := c.jobs.finish(ctx, func(ctx context.Context) error { return c.end(ctx, request, reply) }); err != nil {
		return nil, err
	}
	return reply, nil
}

// GetUsage reads where a caller stands under its limits and quotas, and charges nothing.
func (c *Client) GetUsage(ctx context.Context, request *semelv1.GetUsageRequest) (*semelv1.GetUsageResponse, error) {
	return semelv1.NewLedgerClient(channel{c}).GetUsage(ctx, request)
}

// UpdateClaims gives back some quota claims and takes others, all or nothing.
func (c *Client) UpdateClaims(
	ctx context.Context, request *semelv1.UpdateClaimsRequest,
) (*semelv1.UpdateClaimsResponse, error) {
	return semelv1.NewLedgerClient(channel{c}).UpdateClaims(ctx, request)
}

// Get reads a record. If there is none, the error is [ErrNoRecord].
func (c *Client) Get(ctx context.Context, request *semelv1.GetRequest) (*semelv1.GetResponse, error) {
	return semelv1.NewLedgerClient(channel{c}).Get(ctx, request)
}

// Admin makes the operators' calls, with this client's replicas, credentials and resending. It
// ignores gRPC's call options.
func (c *Client) Admin() semelv1.AdminClient {
	return semelv1.NewAdminClient(channel{c})
}

// end sends a Commit, Release or Settle.
func (c *Client) end(ctx context.Context, request, reply proto.Message) error {
	_, err := c.replicas.call(ctx, request, reply, resending{duration: c.commitFor, after: isNotFinal})
	return err
}

// A channel lets the generated stubs make the calls that need no more than resending.
type channel struct{ *Client }

func (c channel) Invoke(ctx context.Context, _ string, request, reply any, _ ...grpc.CallOption) error {
	if err := c.jobs.enter(ctx); err != nil {
		return err
	}
	defer c.jobs.leave()
	how := resending{duration: c.resendFor, after: isPassing}
	_, err := c.replicas.call(ctx, request.(proto.Message), reply.(proto.Message), how)
	return err
}

func (channel) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.ErrUnsupported
}
