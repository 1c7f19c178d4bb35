<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android">
  <!-- For two paths. The AAR brings the permissions that the rest needs. -->
  <uses-permission android:name="android.permission.CHANGE_NETWORK_STATE" />
  <instrumentation android:name=".SelfTest" android:targetPackage="dev.fulmar.demo" />
  <application android:label="Fulmar gallery">
    <activity android:name=".GalleryActivity" android:configChanges="orientation|screenSize" android:exported="true">
      <intent-filter>
        <action android:name="android.intent.action.MAIN" />
        <category android:name="android.intent.category.LAUNCHER" />
      </intent-filter>
    </activity>
  </application>
</manifest>
