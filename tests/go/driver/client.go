package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"semel.invalid/semel"
	semelv1 "semel.invalid/semel/v1"
)

func connect(o order) error {
	options := []semel.Option{semel.WithToken(o.Token)}
	if o.ResendForMs != nil {
		options = append(options, semel.WithResendFor(time.Duration(*o.ResendForMs)*time.Millisecond))
	}
	if o.CommitForMs != nil {
		options = append(options, semel.WithCommitFor(time.Duration(*o.CommitForMs)*time.Millisecond))
	}
	if o.CA != "" || o.Cert != "" {
		options = append(options, semel.WithTLS(tlsConfig(o)))
	}
	client, err := semel.NewClient(strings.Join(o.URLs, ","), options...)
	clients.Store(o.ID, client)
	return err
}

func tlsConfig(o order) *tls.Config {
	config := &tls.Config{}
	if o.CA != "" {
		authority, err := os.ReadFile(o.CA)
		check(err)
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(authority)
	}
	if o.Cert != "" {
		certificate, err := tls.LoadX509KeyPair(o.Cert, o.Key)
		check(err)
		config.Certificates = []tls.Certificate{certificate}
	}
	return config
}

func call(ctx context.Context, client *semel.Client, o order) (fields, error) {
	var reply proto.Message
	var err error
	switch o.Method {
	case "Admit":
		reply, err = client.Admit(ctx, decode(o.Request, &semelv1.AdmitRequest{}))
	case "Settle":
		reply, err = client.Settle(ctx, decode(o.Request, &semelv1.SettleRequest{}))
	case "GetUsage":
		reply, err = client.GetUsage(ctx, decode(o.Request, &semelv1.GetUsageRequest{}))
	case "UpdateClaims":
		reply, err = client.UpdateClaims(ctx, decode(o.Request, &semelv1.UpdateClaimsRequest{}))
	case "Get":
		reply, err = client.Get(ctx, decode(o.Request, &semelv1.GetRequest{}))
	case "Batch":
		reply, err = client.Batch(ctx, decode(o.Request, &semelv1.BatchRequest{}))
	default:
		return nil, fmt.Errorf("there is no method %q", o.Method)
	}
	return fields{"reply": encode(reply)}, err
}
