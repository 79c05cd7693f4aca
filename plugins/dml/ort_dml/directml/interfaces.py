"""The ids of the COM interfaces in use, and the table positions of their methods."""

from enum import IntEnum

ADAPTER_FACTORY = "78ee5945-c36e-4b13-a669-005dd11c0f06"
ADAPTER_LIST = "526c7776-40e9-459b-b711-f32ad76dfc28"
ADAPTER = "f0db4c7f-fe5a-42a2-bd62-f2a6cf6fc83e"
DEVICE = "189819f1-1db6-4b57-be54-1821339b85f7"
COMMAND_QUEUE = "0ec870a6-5d7e-4c22-8cfc-5baae07616ed"
COMMAND_ALLOCATOR = "6102dee4-af59-4b09-b999-b44d73f09b24"
COMMAND_LIST = "5b160d0f-ac1b-4185-8ba8-b3ae42a5a455"
DESCRIPTOR_HEAP = "8efb471d-616c-4f49-90f7-127bb763fa51"
FENCE = "0a753dcf-c4d8-4b91-adf6-be5a60d95a76"
RESOURCE = "696442be-a72e-4059-bc79-5b5c98040fad"
DML_DEVICE = "6dbd6437-96fd-423f-a98c-ae5e7c2a573f"
DML_DEVICE1 = "a0884f9a-d2be-4355-aa5d-5901281ad1d2"
DML_OPERATOR = "26caae7a-3081-4633-9581-226fbe57695d"
DML_COMPILED_OPERATOR = "6b15e56a-bf5c-4902-92d8-da3a650afea4"
DML_OPERATOR_INITIALIZER = "427c1113-435c-469c-8676-4d5dd072f813"
DML_COMMAND_RECORDER = "e6857a76-2e3e-4fdd-bff4-5d2ba10fb453"
DML_BINDING_TABLE = "29c687dc-de74-4e3b-ab00-1168f2fc3cfc"


class IUnknown(IntEnum):
    QueryInterface = 0


class IDXCoreAdapterFactory(IntEnum):
    CreateAdapterList = 3


class IDXCoreAdapterList(IntEnum):
    GetAdapter = 3
    GetAdapterCount = 4


class IDXCoreAdapter(IntEnum):
    IsAttributeSupported = 4
    GetProperty = 6
    GetPropertySize = 7


class ID3D12Device(IntEnum):
    CreateCommandQueue = 8
    CreateCommandAllocator = 9
    CreateCommandList = 12
    CreateDescriptorHeap = 14
    CreateCommittedResource = 27
    CreateFence = 36
    GetDeviceRemovedReason = 37


class ID3D12CommandQueue(IntEnum):
    ExecuteCommandLists = 10
    Signal = 14


class ID3D12GraphicsCommandList(IntEnum):
    Close = 9
    CopyBufferRegion = 15
    ResourceBarrier = 26
    SetDescriptorHeaps = 28


class ID3D12DescriptorHeap(IntEnum):
    GetCPUDescriptorHandleForHeapStart = 9
    GetGPUDescriptorHandleForHeapStart = 10


class ID3D12Fence(IntEnum):
    SetEventOnCompletion = 9


class ID3D12Resource(IntEnum):
    Map = 8
    Unmap = 9


class IDMLDevice(IntEnum):
    CheckFeatureSupport = 7
    CreateOperator = 8
    CreateOperatorInitializer = 10
    CreateCommandRecorder = 11
    CreateBindingTable = 12
    GetDeviceRemovedReason = 15
    CompileGraph = 17  # of IDMLDevice1


class IDMLDispatchable(IntEnum):
    GetBindingProperties = 8


class IDMLBindingTable(IntEnum):
    BindInputs = 8
    BindOutputs = 9
    BindTemporaryResource = 10
    BindPersistentResource = 11


class IDMLCommandRecorder(IntEnum):
    RecordDispatch = 8
