package main

import (
	"context"
	"errors"
	"io/fs"
	"log"
	"net"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// Where the pod mounts these folders of its node.
const (
	pluginFolder   = "/csi"
	registryFolder = "/registration"
	diskFolder     = "/disks"
)

// plugin is a CSI node plugin for ext4 disks that are named by their handles. It is its own registrar.
type plugin struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	driver, nodeID string
}

func servePlugin(driver, nodeIDFile string) error {
	nodeID, err := os.ReadFile(nodeIDFile)
	if err != nil {
		return err
	}
	p := &plugin{driver: driver, nodeID: string(nodeID)}
	server := grpc.NewServer(grpc.UnaryInterceptor(logCall))
	csi.RegisterIdentityServer(server, p)
	csi.RegisterNodeServer(server, p)
	registration.RegisterRegistrationServer(server, p)

	ended := make(chan error)
	for _, socket := range []string{pluginFolder + "/csi.sock", registryFolder + "/" + driver + "-reg.sock"} {
		// The last boot's socket is still there.
		_ = os.Remove(socket)
		listener, err := net.Listen("unix", socket)
		if err != nil {
			return err
		}
		go func() { ended <- server.Serve(listener) }()
	}
	return <-ended
}

func logCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	reply, err := handle(ctx, request)
	if method := filepath.Base(info.FullMethod); method != "NodeGetCapabilities" {
		log.Println(method, err)
	}
	return reply, err
}

func (p *plugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type:              registration.CSIPlugin,
		Name:              p.driver,
		Endpoint:          "/var/lib/kubelet/plugins/" + p.driver + "/csi.sock",
		SupportedVersions: []string{"1.0.0"},
	}, nil
}

// As node-driver-registrar does, it exits when the kubelet refuses it, and is restarted.
func (p *plugin) NotifyRegistrationStatus(_ context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	if !status.PluginRegistered {
		log.Fatal("the kubelet refused the registration: ", status.Error)
	}
	return &registration.RegistrationStatusResponse{}, nil
}

func (p *plugin) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: p.driver, VendorVersion: "lab"}, nil
}

func (p *plugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: p.nodeID}, nil
}

func (p *plugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	staging := &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	capability := &csi.NodeServiceCapability{Type: &csi.NodeServiceCapability_Rpc{Rpc: staging}}
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{capability}}, nil
}

func (p *plugin) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	return &csi.NodeStageVolumeResponse{}, mount(filepath.Join(diskFolder, r.VolumeId), r.StagingTargetPath, "ext4", 0)
}

func (p *plugin) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, unmount(r.StagingTargetPath)
}

func (p *plugin) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if !isMounted(r.StagingTargetPath) {
		return nil, errors.New("the volume is not staged")
	}
	return &csi.NodePublishVolumeResponse{}, mount(r.StagingTargetPath, r.TargetPath, "", unix.MS_BIND)
}

func (p *plugin) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	err := unmount(r.TargetPath)
	if err == nil {
		err = os.Remove(r.TargetPath)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return &csi.NodeUnpublishVolumeResponse{}, err
}

func mount(source, target, kind string, flags uintptr) error {
	if err := os.MkdirAll(target, 0o750); err != nil || isMounted(target) {
		return err
	}
	return unix.Mount(source, target, kind, flags, "")
}

// Never lazy: a busy mount must fail.
func unmount(target string) error {
	if !isMounted(target) {
		return nil
	}
	return unix.Unmount(target, 0)
}

func isMounted(path string) bool {
	var own, parent unix.Stat_t
	return unix.Stat(path, &own) == nil && unix.Stat(filepath.Dir(path), &parent) == nil && own.Dev != parent.Dev
}
